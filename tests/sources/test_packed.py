"""The `packed` source, against the tokenizer and a plain loop."""

import asyncio
import gzip
import json
import mmap
import os
import signal
import time
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from feedline_service.core.limits import Limits
from feedline_service.indexing.spreading import lend
from feedline_service.sources import jobs
from feedline_service.sources.text import split_rows
from feedline_service.storage.read_ahead import ReadAhead
from feedline_service.storage.roots import Roots
from feedline_service.workers.pool import ProcessPool
from support.dask import on_dask
from support.data import write
from support.scans import read_all, reader_of
from support.servers import wait_until
from support.tiers import examples, hub_model
from support.tokens import (
    END,
    START,
    prose,
    reference,
    rows_of,
    streamed,
    triples,
    write_jsonl,
    write_tokenizer,
)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer") / "tokenizer.json")


def expected_rows(file, texts, length, eos=END):
    theirs = reference(file)
    end = [theirs.token_to_id(eos)] if eos else []
    documents = (theirs.encode(text).ids + end for text in texts if text)
    return rows_of(documents, length, end[0] if end else 0)


@examples(40)
@given(
    st.lists(st.text("ab é\n", max_size=30), max_size=200).filter(any),
    st.integers(1, 40),
    st.sampled_from([END, None]),
    st.none() | st.integers(1, 9),
)
def test_rows_match_a_plain_loop(tokenizer, texts, length, eos, limit):
    file = write_jsonl(tokenizer.with_name("any.jsonl"), texts)
    source = sources.Packed(sources.Jsonl(file), tokenizer, length, eos, limit=limit)
    assert triples(read_all(source)) == expected_rows(tokenizer, texts, length, eos)[:limit]


def test_a_sampler_chooses_rows(client, host, tokenizer, tmp_path):
    file = write_jsonl(tmp_path / "t.jsonl", texts := prose(100))
    name = host(Pipeline(sources.Packed(sources.Jsonl(file), tokenizer, 8, END)).batch(4))
    expected, order = expected_rows(tokenizer, texts, 8), [5, 36, 5, 0, 17] * 60
    assert streamed(client.loader(name, sampler=order)) == [expected[row] for row in order]


def test_a_shuffled_epoch_holds_every_token_once(client, host, tokenizer, tmp_path):
    texts = prose(3000)
    write(tmp_path / "a.txt", "\r\n".join(texts[:1000]))
    write(tmp_path / "b.txt.gz", gzip.compress("\n".join(texts[1000:]).encode()))
    name = host(Pipeline(sources.Packed(sources.Text(tmp_path), tokenizer, 50, END)).shuffle())
    expected = expected_rows(tokenizer, texts, 50)
    ranks = [client.loader(name, rank=rank, world_size=3, batch_size=64) for rank in range(3)]
    assert sorted(row for loader in ranks for row in streamed(loader)) == sorted(expected)
    tokens = sum(segment > 0 for row in expected for _, segment, _ in row)
    assert client.describe(name)["packed"] == {"documents": 3000, "tokens": tokens, "skipped": 0}


@pytest.mark.full
def test_gpt2_from_the_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_ALLOW_HUB", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    texts = ["Hello world", *prose(200), "Tabs\tand\n\nlines, 12345 and 🙂."]
    documents = sources.Jsonl(write_jsonl(tmp_path / "web.jsonl", texts))
    pipeline = Pipeline(sources.Packed(documents, hub_model("openai-community/gpt2"), 1024, END))
    with feedline.local(pipeline.batch(4), workers=1) as loader:
        rows = streamed(loader)
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("openai-community/gpt2", "tokenizer.json", local_files_only=True)
    assert rows == expected_rows(file, texts, 1024)
    assert rows[0][:3] == [(15496, 1, 0), (995, 1, 1), (50256, 1, 2)]


@pytest.mark.parametrize(("unused", "stored"), [(0, np.uint16), (65_500, np.uint32)])
def test_tokens_are_stored_as_narrowly_as_they_fit(tmp_path, unused, stored):
    file, texts = write_tokenizer(tmp_path / "t.json", unused=unused), prose(9)
    source = sources.Packed(sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", texts)), file, 16, END)
    assert reader_of(source).index["tokens"].dtype == stored
    assert triples(read_all(source)) == expected_rows(file, texts, 16)


def test_a_tokenizers_own_end_token_is_not_doubled(tmp_path):
    file = write_tokenizer(tmp_path / "t.json", around=([START], [END]))
    documents = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", ["a", "", "b"]))
    for special, expected in [
        (True, [START, "a", END, START, "b", END]),
        (False, ["a", END, "b", END]),
    ]:
        (row,) = read_all(sources.Packed(documents, file, 9, END, add_special_tokens=special))
        tokens = row["input_ids"][row["segment_ids"] > 0].tolist()
        assert tokens == list(map(reference(file).token_to_id, expected))


def test_the_index_does_not_depend_on_how_tasks_were_cut(tokenizer, tmp_path, monkeypatch):
    documents = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", prose(150)))
    source = sources.Packed(documents, tokenizer, 32, END)
    usual = reader_of(source).index.summary
    monkeypatch.setattr(jobs, "_LONGEST_TASK_SECONDS", 0)
    assert reader_of(source).index.summary == usual
    write_jsonl(tmp_path / "t.jsonl", prose(150)[::-1])
    assert reader_of(source).index.summary.content != usual.content


def test_bad_lines_follow_on_error(client, host, tokenizer, tmp_path):
    texts = prose(100)
    lines = [json.dumps({"text": text, "url": None if "a" in text else "x"}) for text in texts]
    lines[70:70] = ['{"text": "cut sho', '{"text": null}', *['{"title": "x"}'] * 10]
    file = write(tmp_path / "web.jsonl", "\n".join(lines))
    pipeline = Pipeline(sources.Packed(sources.Jsonl(file), tokenizer, 32, END)).batch(50)
    with pytest.raises(DataError, match=r"web.jsonl, line 71 cannot be packed.*on_error: skip"):
        host(pipeline)
    name = host(pipeline.on_error("skip"))
    assert streamed(client.loader(name)) == expected_rows(tokenizer, texts, 32)
    described = client.describe(name)
    assert described["packed"]["skipped"] == 12
    assert "line 72" in described["warnings"][1]
    assert described["warnings"][-1] == "skipped: 2 more documents"


@pytest.mark.parametrize(
    ("line", "settings", "message"),
    [
        ('{"text": "a"}', {"eos_token": "</s>"}, r"'</s>' is not in the tokenizer.*<\|endoftext"),
        ('{"texts": "a"}', {}, "no key 'text'.*texts"),
        ('{"n": 1}', {"field": "n"}, "'n' is not one text"),
        ('{"text": ""}', {}, "holds no samples"),
    ],
)
def test_mistakes_are_named(tokenizer, tmp_path, line, settings, message):
    documents = sources.Jsonl(write(tmp_path / "t.jsonl", line))
    with pytest.raises(SpecError, match=message):
        reader_of(sources.Packed(documents, tokenizer, 8, **{"eos_token": END} | settings))


def test_a_mix_resumes_on_another_world_size_after_its_small_source_has_wrapped(
    client, host, tokenizer, tmp_path
):
    corpora = [prose(300), prose(20, seed=1)]
    files = [write_jsonl(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate(corpora)]
    write(files[1], files[1].read_text() + "not JSON")
    packed = [sources.Packed(sources.Jsonl(file), tokenizer, 32, END) for file in files]
    large, small = (expected_rows(tokenizer, texts, 32) for texts in corpora)
    name = host(Pipeline(sources.Mix(packed, [70, 30], 240)).shuffle().on_error("skip"))

    def run(world_size, batch_size, steps, state=None):
        """Each row with its origin, in the order of their positions, and the state after."""
        ranks = []
        for rank in range(world_size):
            with client.loader(
                name, rank=rank, world_size=world_size, batch_size=batch_size
            ) as loader:
                if state:
                    loader.load_state_dict(state)
                samples = [s for batch in islice(loader.forever(), steps) for s in batch.unbatch()]
                ranks.append(
                    zip([int(s["origin"]) for s in samples], triples(samples), strict=True)
                )
                after = loader.state_dict()
        return [row for rows in zip(*ranks, strict=True) for row in rows], after

    before, state = run(2, 6, 15)
    assert sum(origin for origin, _ in before) > len(small)
    rows = before + run(3, 4, 45, state)[0]
    assert rows == run(1, 60, 12)[0]
    assert sum(origin for origin, _ in rows[:240]) == 72
    for number, expected in enumerate((large, small)):
        own, size = [row for origin, row in rows if origin == number], len(expected)
        passes = [own[start : start + size] for start in range(0, len(own) - size + 1, size)]
        assert passes
        assert all(sorted(each) == sorted(expected) for each in passes)


@pytest.mark.full
@pytest.mark.parametrize("world_size", [1, 3])
def test_whole_batches_are_read_as_single_rows_are(client, host, tokenizer, tmp_path, world_size):
    documents = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", prose(500)))
    wide = write_tokenizer(tmp_path / "wide.json", unused=65_500)
    both = sources.Concat([sources.Packed(documents, file, 7, END) for file in (tokenizer, wide)])
    expected = [row for file in (tokenizer, wide) for row in expected_rows(file, prose(500), 7)]
    name = host(Pipeline(both).map(ops.Cast("int64", field="input_ids")).batch(50))
    assert len(expected) > 3 * 1024, "several stretches of the order are picked"
    with client.loader(name, rank=world_size - 1, world_size=world_size) as loader:
        assert streamed(loader) == expected[world_size - 1 :: world_size]
        types = {name: values.dtype for name, values in next(iter(loader)).items()}
    assert types == {"input_ids": "int64", "segment_ids": "int32", "position_ids": "int32"}
    (batch,) = client.loader(host(Pipeline(both).map(ops.Select("input_ids")).batch(len(expected))))
    assert batch["input_ids"].dtype == np.int32
    assert batch["input_ids"].tolist() == [[token for token, _, _ in row] for row in expected]


def test_a_split_is_packed_and_a_mix_is_not(tokenizer, tmp_path):
    documents = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", prose(60)))
    part = sources.Split(documents, "validation", 0.3)
    texts = [sample["text"] for sample in read_all(part)]
    rows = read_all(sources.Packed(part, tokenizer, 32, END))
    assert triples(rows) == expected_rows(tokenizer, texts, 32)
    with pytest.raises(SpecError, match="mix the packed ones"):
        reader_of(sources.Packed(sources.Mix([documents] * 2, [1, 2], 9), tokenizer, 32, END))


def test_the_tokens_count_against_the_spool_limit(tokenizer, tmp_path):
    documents = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", prose(100)))
    with pytest.raises(DataError, match="--max-spool-bytes"):
        reader_of(sources.Packed(documents, tokenizer, 8, END), max_spool_bytes=1000)


def test_reading_ahead_gives_the_same_bytes(tmp_path):
    rng = np.random.default_rng(0)
    files = {
        str(write(tmp_path / n, data)): data
        for n, data in zip("ab", [rng.bytes(3 << 20), rng.bytes(99)], strict=True)
    }
    roots = ReadAhead(Roots.of([tmp_path]).folders)
    for path, data in [*files.items()] * 2:
        onward = np.sort(rng.integers(len(data), size=300))
        for offset in [*onward.tolist(), *onward[::-9].tolist()]:
            length = min(int(rng.integers(30_000)), len(data) - offset)
            assert roots.read(path, len(data), offset, length) == data[offset : offset + length]


@pytest.mark.full
async def test_spread_work_keeps_its_order_through_a_workers_death(tmp_path):
    def square(number):
        if number == 99 or (number == 5 and not (tmp_path / "died").exists()):
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.02 * (number % 3))
        return number**2, os.getpid()

    async with ProcessPool(2) as pool, lend(pool, Limits()) as spread:
        squares, workers = zip(
            *await asyncio.to_thread(list, spread(square, range(30))), strict=True
        )
        assert squares == tuple(number**2 for number in range(30))
        assert len({*workers} - {os.getpid()}) > 1
        with pytest.raises(DataError, match=r"tried 99 3 times, and its worker died"):
            await asyncio.to_thread(list, spread(square, [1, 99, 2]))


def test_a_tokenizer_that_begins_with_its_end_token_still_ends_documents(tmp_path):
    file = write_tokenizer(tmp_path / "t.json", around=([END], []))
    documents = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", ["a", "b"]))
    (row,) = read_all(sources.Packed(documents, file, 6, END))
    assert row["input_ids"].tolist() == list(
        map(reference(file).token_to_id, [END, "a", END, END, "b", END])
    )
    assert row["segment_ids"].tolist() == [1, 1, 1, 2, 2, 2]


def test_other_keys_lose_no_document_within_composites(tokenizer, tmp_path):
    texts = prose(40)
    rows = [{"text": text, "n": n, "url": "x" if n % 4 else None} for n, text in enumerate(texts)]
    web = sources.Jsonl(write(tmp_path / "web.jsonl", "\n".join(map(json.dumps, rows))))
    books = sources.Text(write(tmp_path / "books.txt", "a bridge"))
    kept = sources.Split(sources.Filter(web, {"n": {"below": 30}}), "train", 0, together="n")
    both = sources.Filter(sources.Concat([kept, books], origin="o"), {"o": [0, 1]})
    assert triples(read_all(sources.Packed(both, tokenizer, 32, END))) == expected_rows(
        tokenizer, [*texts[:30], "a bridge"], 32
    )


@pytest.mark.full
def test_on_dask_a_restart_needs_neither_tokenizer_nor_text(roots, tmp_path):
    file, texts = write_tokenizer(tmp_path / "t.json"), prose(100)
    corpus = write_jsonl(tmp_path / "t.jsonl", texts)
    expected = expected_rows(file, texts, 32)
    pipeline = Pipeline(sources.Packed(sources.Jsonl(corpus), file, 32, END)).batch(16)
    with on_dask(roots) as (cluster, server):
        cluster.add_worker(1)
        wait_until(lambda: server.client.info()["workers"] == 1)
        server.client.put("whole", pipeline)
        server.client.put("by-workers", pipeline.map(ops.Cast("int64", field="input_ids")))
        file.unlink()
        corpus.unlink()
        server.restart()
        for name in ("whole", "by-workers"):
            assert streamed(server.client.loader(name)) == expected


@examples(40)
@given(st.lists(st.tuples(st.integers(0, 20_000), st.integers(1, 9000)), min_size=1, max_size=5))
def test_paging_in_touches_each_page_of_the_spans_and_nothing_else(spans):
    class Watched(np.ndarray):
        def take(self, places):
            touched.update(places.ravel().tolist())

    touched, (starts, lengths) = set(), np.array(spans).T
    split_rows._touch(np.zeros(30_000, np.uint16).view(Watched), starts, starts + lengths)
    wanted = {place for start, length in spans for place in range(start, start + length)}
    assert touched <= wanted
    assert {2 * place // mmap.PAGESIZE for place in wanted - touched} <= {
        2 * place // mmap.PAGESIZE for place in touched
    }
