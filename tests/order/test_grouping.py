"""`group_by`, which must keep every promise of the plain order."""

import json
from itertools import islice

import numpy as np
import pytest

from feedline import Pipeline, SpecError, StateError, ops, sources
from support.annotated import write_coco
from support.data import valid_ids, write
from support.tokens import write_tokenizer


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"), 29)


def grouped(source, **settings):
    settings = {"collate": "pad", "group_by": "aspect", "group_size": 4} | settings
    return Pipeline(source).shuffle().batch(2, **settings)


@pytest.mark.parametrize("kind", ["coco", "folder"])
def test_runs_share_an_aspect_and_each_epoch_has_every_sample_once(client, host, coco, kind):
    source = sources.Coco(*coco) if kind == "coco" else sources.ImageFolder(coco[0])
    loader = client.loader(host(grouped(source).map(ops.Decode())), batch_size=4)
    neighbours, last = set(), set()
    for _ in range(12):
        batches = list(loader)
        assert sorted(valid_ids(batches)) == list(range(29))
        wide = [batch.shapes["image"][:, 1] >= batch.shapes["image"][:, 0] for batch in batches]
        assert sum(each.any() != each.all() for each in wide) <= 1  # Where the two kinds meet.
        neighbours |= {frozenset(batch.ids.tolist()) for batch in batches}
        last.add(bool(wide[-1][0]))
    assert (len(neighbours) > 80, last) == (True, {True, False})


def test_the_order_depends_on_no_batch_or_world_size_and_resumes(client, host, coco):
    name = host(grouped(sources.Coco(*coco)))
    order = valid_ids(client.loader(name, batch_size=7))
    ranks = [client.loader(name, rank=rank, world_size=3, batch_size=1) for rank in range(3)]
    assert [valid_ids(islice(rank, 3)) for rank in ranks] == [order[rank:9:3] for rank in range(3)]
    resumed = client.loader(name)
    resumed.load_state_dict(ranks[0].state_dict())
    assert valid_ids(resumed) == order[9:]
    with pytest.raises(StateError, match="other data"):
        client.loader(host(grouped(sources.Coco(*coco), group_size=8))).load_state_dict(
            resumed.state_dict()
        )


@pytest.mark.parametrize("shuffle", [True, False])
def test_grouping_by_length_leaves_little_padding(client, host, tmp_path, shuffle):
    lengths = np.random.default_rng(0).integers(1, 200, 1000)
    text = sources.Text(
        write(tmp_path / "lines.txt", "\n".join("w " * length for length in lengths))
    )
    pipeline = grouped(text, group_by="length", group_size=16).map(ops.Split(), ops.Lookup())
    batches = list(client.loader(host(pipeline.to_dict() | {"shuffle": shuffle}), batch_size=16))
    assert sorted(valid_ids(batches)) == list(range(1000))
    assert sum(batch["text"].size for batch in batches) < 1.1 * lengths.sum()


@pytest.fixture
def documents(tmp_path):
    rows = [{"id": f"doc-{n:02}", "text": "word " * (40 if n % 2 else 2)} for n in range(16)]
    return write(tmp_path / "rows.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.full
@pytest.mark.parametrize("fields", [["id", "text"], ["text", "id"]])
def test_length_is_that_of_the_text_that_is_tokenized(client, host, tmp_path, documents, fields):
    write_tokenizer(tokenizer := tmp_path / "tokenizer.json")
    pipeline = grouped(sources.Jsonl(documents, fields), group_by="length")
    name = host(pipeline.map(ops.Tokenize(tokenizer)))
    assert [len(set(batch.ids % 2)) for batch in client.loader(name)] == [1] * 8
    about = client.describe(name)
    assert not about.get("warnings")
    assert any("group_by" in each for each in about["kernels"]) == (fields[0] == "id")


@pytest.mark.full
def test_a_doubtful_length_is_warned_of(client, host, documents):
    name = host(grouped(sources.Jsonl(documents), group_by="length"))
    assert "length measures 'id'" in client.describe(name)["warnings"][0]


def test_a_source_with_nothing_to_group_by_is_refused(host, coco):
    with pytest.raises(SpecError, match="varying length"):
        host(grouped(sources.ImageFolder(coco[0]), group_by="length"))
