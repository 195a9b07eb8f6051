"""Each file is tokenised once, and what is kept changes no byte."""

import gzip
import os
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError, Pipeline, ops, sources
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.media.tokenizer import Tokenizer
from feedline_service.sources.reader import Scan, index_source
from feedline_service.storage.index import IndexWriter
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site
from feedline_service.storage.token_store import TokenStore
from feedline_service.transforms.lowered import LoweredChain
from support.chat import TEMPLATE, conversations, write_conversations, write_model
from support.dask import on_dask
from support.data import frozen, write
from support.servers import Server, wait_until
from support.tokens import END, prose, reference, rows_of, streamed, write_jsonl, write_tokenizer

SHARDS = [prose(30, seed) for seed in range(4)]


def expected_rows(tokenizer, texts, length):
    encoder = reference(tokenizer)
    documents = [encoder.encode(text + END).ids for text in texts]
    return rows_of(documents, length, encoder.token_to_id(END))


@pytest.fixture
def tokenizer(tmp_path):
    return write_tokenizer(tmp_path / "tokenizer.json")


@pytest.fixture
def web(tmp_path):
    for number, texts in enumerate(SHARDS[:3]):
        write_jsonl(tmp_path / f"web/{number}.jsonl", texts)
    time.sleep(0.05)  # A file that is younger than its clock's tick has no stamp.
    return sources.Jsonl(tmp_path / "web")


@pytest.fixture
def tokenised(monkeypatch):
    """The documents that the tokenizer has been given."""
    texts, encode = [], Tokenizer.encode

    def noting(self, text, *settings):
        texts.extend([text] * (len(text) > 1))
        return encode(self, text, *settings)

    monkeypatch.setattr(Tokenizer, "encode", noting)
    return texts


@pytest.fixture
def index(tmp_path, tokenised):
    """Gives the reader and what was tokenised, and checks that no store would give the same."""

    def scanned(source, store, skips):
        writer = IndexWriter(Path(tempfile.mkdtemp(dir=tmp_path)))
        site = Site(Roots.of(["/"]), Limits())
        scan = Scan(site, writer, lambda _: None, map, skips, lower=LoweredChain.of, tokens=store)
        reader = index_source(source, scan)[0]
        rows = [reader.read(number, Rng(0, 0, 0, 0)) for number in range(len(reader))]
        return reader, (frozen(rows), reader.index.summary.content, reader.index.summary.about)

    def run(source, skips=False, budget=1 << 30):
        tokenised.clear()
        reader, found = scanned(source, TokenStore(tmp_path / "tokens", budget), skips)
        texts = list(tokenised)
        assert found == scanned(source, None, skips)[1]
        return reader, texts

    return run


def test_other_rows_tokenise_nothing_and_share_their_tokens(index, web, tokenizer):
    first, texts = index(sources.Packed(web, tokenizer, 32, END))
    assert texts == [*SHARDS[0], *SHARDS[1], *SHARDS[2]]
    for length, documents in [(32, "split"), (7, "split"), (100_000, "split"), (500, "whole")]:
        reader, texts = index(sources.Packed(web, tokenizer, length, END, documents=documents))
        assert not texts
        assert (reader.index.folder / "tokens.bin").samefile(first.index.folder / "tokens.bin")
    train, validation = (sources.Split(web, part) for part in ("train", "validation"))
    members = [sources.Packed(each, tokenizer, 9, END) for each in (train, validation)]
    assert not index(sources.Mix(members, [1, 1], 10))[1]
    assert not index(
        sources.Packed(sources.Concat([validation, web]), tokenizer, 9, END, limit=200)
    )[1]
    with pytest.raises(DataError, match=r"\.jsonl, line \d+ has \d+ tokens"):
        index(sources.Packed(web, tokenizer, 32, END, documents="whole"))


def test_only_a_new_or_changed_file_is_tokenised(index, web, tokenizer, tmp_path):
    index(packed := sources.Packed(web, tokenizer, 32, END))
    write_jsonl(tmp_path / "web/0-new.jsonl", SHARDS[3])
    assert index(packed)[1] == SHARDS[3]
    time.sleep(0.05)
    assert not index(packed)[1]
    before = (file := tmp_path / "web/1.jsonl").stat()
    file.write_text(file.read_text().replace("river", "diver", 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.05)
    assert len(index(packed)[1]) == 30
    assert len(list(tmp_path.glob("tokens/corpora/*"))) == 1
    moved = shutil.copytree(tmp_path / "web", tmp_path / "moved")
    assert not index(sources.Packed(sources.Jsonl(moved), tokenizer, 32, END))[1]


def test_whatever_else_decides_the_tokens_is_in_their_key(index, web, tokenizer, tmp_path):
    other = write_tokenizer(tmp_path / "other.json", unused=1)
    for packed in [
        sources.Packed(web, tokenizer, 32, END),
        sources.Packed(web, other, 32, END),
        sources.Packed(web, tokenizer, 32, None),
        sources.Packed(web, tokenizer, 32, END, add_special_tokens=False),
        sources.Packed(sources.Text(web.path), tokenizer, 32, END),
    ]:
        assert len(index(packed)[1]) == 90
    limited = sources.Packed(sources.Jsonl(web.path, limit=35), tokenizer, 32, END)
    assert index(limited)[1] == SHARDS[1][:5]


@pytest.mark.parametrize("form", ["gz", "parquet", "csv"])
@pytest.mark.full
def test_other_formats_are_kept_by_file_too(index, tokenizer, tmp_path, form):
    def add(name, texts):
        (file := tmp_path / f"data/{name}.{form}").parent.mkdir(exist_ok=True)
        if form == "parquet":
            return pq.write_table(pa.table({"text": texts}), file)
        lines = "\n".join(texts)
        return write(file, gzip.compress(lines.encode()) if form == "gz" else "text\n" + lines)

    kind = {"gz": sources.Text, "parquet": sources.Parquet, "csv": sources.Csv}[form]
    packed = sources.Packed(kind(tmp_path / "data"), tokenizer, 32, END)
    add("b", SHARDS[0])
    assert index(packed)[1] == SHARDS[0]
    add("a", SHARDS[1])
    assert index(packed)[1] == SHARDS[1]
    add("b", changed := [text.replace("river", "diver") for text in SHARDS[0]])
    assert index(packed)[1] == changed


def test_a_narrow_filter_tokenises_only_what_it_keeps(index, web, tokenizer):
    short = sources.Packed(sources.Filter(web, {"text": {"max_length": 40}}), tokenizer, 32, END)
    assert index(short)[1] == [text for texts in SHARDS[:3] for text in texts if len(text) <= 40]
    assert not index(short.model_copy(update={"limit": 999}))[1]


def test_bad_lines_are_remembered_and_a_failure_loses_only_its_file(
    index, web, tokenizer, tmp_path
):
    write(tmp_path / "web/3.jsonl", '{"text": ""}\n{"text": "a"}\n{"text": null}\n')
    time.sleep(0.05)
    packed = sources.Packed(web, tokenizer, 32, END)
    for _ in range(2):
        with pytest.raises(DataError, match=r"3\.jsonl, line 3 cannot be packed"):
            index(packed)
        reader, texts = index(packed, skips=True)
        assert (texts, reader.index.summary.about["packed"]["skipped"]) == ([], 1)


def test_conversations_are_kept_for_one_template(index, tmp_path):
    source = sources.Jsonl(write_conversations(tmp_path / "c.jsonl", conversations(5)))

    def tokenises(length=999, **settings):
        chat = ops.Chat(tmp_path / "model", **settings)
        return bool(index(sources.Packed(source, length=length, transforms=chat))[1])

    write_model(tmp_path / "model")
    assert [tokenises(), tokenises(50), tokenises(train_on="last")] == [True, False, True]
    write_model(tmp_path / "model", "!" + TEMPLATE)
    assert tokenises()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3], lambda data: data[:30] + b"?" + data[31:]]
)
@pytest.mark.full
def test_damage_to_what_is_kept_costs_only_time(index, web, tokenizer, tmp_path, damage):
    packed = sources.Packed(web, tokenizer, 1, END)
    index(packed)
    for pattern in ("corpora/*/tokens.bin", "corpora/*/lengths.bin", "corpora/*/*.json"):
        (file,) = (tmp_path / "tokens").glob(pattern)
        file.write_bytes(damage(file.read_bytes()))
        assert not index(packed)[1]
    shutil.rmtree(tmp_path / "tokens/corpora")
    file = next((tmp_path / "tokens").glob("files/*.samples"))
    file.write_bytes(damage(file.read_bytes()))
    assert len(index(packed)[1]) == 30


def test_the_store_keeps_to_its_budget(index, web, tokenizer, tmp_path):
    index(sources.Packed(web, tokenizer, 32, END), budget=6000)
    assert 0 < sum(file.stat().st_size for file in tmp_path.glob("tokens/files/*")) <= 6000


@pytest.mark.full
def test_local_keeps_tokens_and_nothing_of_local_code(web, tokenizer, tmp_path, tokenised):
    def rows(length, *inner, after=()):
        pipeline = Pipeline(sources.Packed(web, tokenizer, length, END, transforms=inner))
        pipeline = pipeline.map(*after).cache().batch(64)
        with feedline.local(pipeline, workers=0, state_dir=tmp_path / "state") as loader:
            return streamed(loader)

    texts = [*SHARDS[0], *SHARDS[1], *SHARDS[2]]
    for length in (32, 20):
        assert rows(length) == expected_rows(tokenizer, texts, length)
        assert tokenised == texts
    for word in ("a", "river"):
        inner = ops.Function(lambda text, word=word: word, deterministic=True)
        assert rows(8, inner) == expected_rows(tokenizer, [word] * 90, 8)
    for number in (1, 2):
        after = ops.Function(
            lambda ids, n=number: ids * 0 + n, field="input_ids", deterministic=True
        )
        assert rows(32, after=[after])[0][0][0] == number
    assert not [*(tmp_path / "state/scratch").iterdir(), *(tmp_path / "state/indexes").iterdir()]


@pytest.mark.full
def test_a_running_loader_is_not_disturbed_when_its_tokens_are_shared(client, host, web, tokenizer):
    texts = [*SHARDS[0], *SHARDS[1], *SHARDS[2]]
    first = iter(client.loader(host(Pipeline(sources.Packed(web, tokenizer, 32, END)).batch(4))))
    begun = next(first)
    second = host(Pipeline(sources.Packed(web, tokenizer, 33, END)).batch(4))
    assert streamed(client.loader(second)) == expected_rows(tokenizer, texts, 33)
    assert streamed([begun, *first]) == expected_rows(tokenizer, texts, 32)


PLUGIN = """
import os, time, feedline

@feedline.op(deterministic=True)
def noted(text, *, log: str):
    with open(log, "a") as file:
        print(os.getppid(), text, file=file)
    while text == "slow" and not os.path.exists(log + ".go"):
        time.sleep(0.05)
    return text
"""


def noting(web, tokenizer, log):
    source = sources.Packed(web, tokenizer, 32, END)._document()
    return {
        "source": source | {"transforms": [{"op": "noted", "log": str(log)}]},
        "batch": {"size": 64},
    }


@pytest.mark.full
def test_a_killed_indexing_loses_only_the_file_in_hand(web, tokenizer, tmp_path):
    write_jsonl(tmp_path / "web/3.jsonl", last := [*prose(200), "slow"])
    spec, plugin = (
        noting(web, tokenizer, log := tmp_path / "log"),
        write(tmp_path / "noted.py", PLUGIN),
    )
    with Server(f"--plugin={plugin}", roots=[tmp_path], workers=1) as server:
        server.request("PUT", "/v1/pipelines/web", json=spec)
        wait_until(lambda: len(list(server.state.glob("tokens/files/*.samples"))) == 3)
        server.kill()
        write(tmp_path / "log.go", "")
        server.start()
        log.unlink()
        server.client.put("web", spec)
        assert [line.split(" ", 1)[1] for line in log.read_text().splitlines()] == last
        texts = [*SHARDS[0], *SHARDS[1], *SHARDS[2], *last]
        assert streamed(server.client.loader("web")) == expected_rows(tokenizer, texts, 32)


@pytest.mark.full
def test_with_dask_the_cluster_tokenises(web, tokenizer, tmp_path):
    spec, plugin = (
        noting(web, tokenizer, log := tmp_path / "log"),
        write(tmp_path / "noted.py", PLUGIN),
    )
    with on_dask([tmp_path], f"--plugin={plugin}") as (cluster, server):
        worker = cluster.add_worker(1)
        wait_until(lambda: server.client.info()["workers"] == 1)
        server.client.put("web", spec)
        assert {int(line.split()[0]) for line in log.read_text().splitlines()} == {worker.pid}
        texts = [*SHARDS[0], *SHARDS[1], *SHARDS[2]]
        assert streamed(server.client.loader("web")) == expected_rows(tokenizer, texts, 32)
        wait_until(lambda: not list(cluster.folder.rglob("job-*")))
