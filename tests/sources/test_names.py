"""`name_field`, on every source."""

import hashlib
import re
import shutil

import numpy as np
import pytest

import feedline
from feedline import Pipeline, SpecError, ops, sources
from support import plugin
from support.annotated import write_coco, write_voc
from support.data import frozen, write
from support.datasets import write_parquet, write_tar
from support.folders import write_doc_files
from support.records import ofrecord, tfrecord
from support.scans import read_all, reader_of
from support.tiers import needs_gather_extension
from support.tokens import write_tokenizer
from support.videos import write_video


@pytest.fixture(scope="module")
def mounts(tmp_path_factory):
    """The same data in two places."""
    top = tmp_path_factory.mktemp("names")
    for name in ("photos/cat/0.jpg", "photos/dog/0.jpg", "lists/a/0.jpg", "lists/b/0.jpg"):
        write(top / name, name)
    write_coco(top / "coco", 1, lambda document: document["images"][0].update(file_name="x.png"))
    next((top / "coco/images").iterdir()).rename(top / "coco/images/x.png")
    write_video(top / "videos/run/0.mp4", 20, (16, 16))
    write_doc_files(top)
    write_voc(top / "voc", "a", [("dog", 1, 1, 9, 9)])
    for part in "ab":
        write_tar(top / f"shards/{part}.tar", {"07.txt": part})
        write(top / f"lists/{part}/t.csv", "image,label\n./0.jpg,cat\n")
        write(top / f"lines/{part}/t.jsonl", '\n{"text": "one two"}\n')
    write(top / "t.txt", "one\ntwo\n")
    write_parquet(top / "t.parquet", {"n": [4, 5], "photo": ["cat/0.jpg", "dog/0.jpg"]})
    write(top / "t.tfrecord", tfrecord({"n": ("int64", [1])}))
    write(top / "part-0", ofrecord({"n": ("int32", [1])}))
    np.save(top / "x.npy", np.arange(2))
    write_tokenizer(top / "tokenizer.json")
    return top, shutil.copytree(top, tmp_path_factory.mktemp("elsewhere") / "copy")


def photos(top, **options):
    return sources.ImageFolder(top / "photos", **options)


PHOTOS = ["cat/0.jpg", "dog/0.jpg"]
FILE = {"image": {"key": "photo", "dtype": "file"}}
BOTH = [f"sources[{number}]/{name}" for number in range(2) for name in PHOTOS]
PAIRS = {"caption": "captions/ulm/*.txt", "image": "images/ulm/*_left.png"}
NUMBERED = [f"{number}.jpg" for number in range(4)]
CASES = [
    (photos, PHOTOS),
    (lambda top: sources.ImageFolder(f"{top}/photos/"), PHOTOS),
    (lambda top: sources.Coco(top / "coco/images", top / "coco/instances.json"), ["x.png"]),
    (lambda top: sources.VideoFolder(top / "videos"), ["run/0.mp4"]),
    (lambda top: sources.Voc(top / "voc"), ["JPEGImages/a.jpg"]),
    (lambda top: sources.Tokens(top / "x.npy", 1), ["row 0", "row 1"]),
    (lambda top: sources.Yolo(top / "pets/data.yaml"), [f"images/train/{n}" for n in NUMBERED]),
    (lambda top: sources.ImageFolder(top / "posters/train", metadata=True), NUMBERED),
    (
        lambda top: sources.Paired(top / "cityscapes", PAIRS),
        ["images/ulm/002_left.png", "images/ulm/003_left.png"],
    ),
    (lambda top: sources.WebDataset(top / "shards"), ["a.tar/07", "b.tar/07"]),
    (lambda top: sources.Csv(top / "lists"), ["a/0.jpg", "b/0.jpg"]),
    (lambda top: sources.Csv(top / "lists/{a,b}/t.csv"), ["a/0.jpg", "b/0.jpg"]),
    (lambda top: sources.Jsonl(top / "lines/a/t.jsonl"), ["t.jsonl, line 2"]),
    (lambda top: sources.Jsonl(top / "lines/{a,b}"), ["a/t.jsonl, line 2", "b/t.jsonl, line 2"]),
    (lambda top: sources.Parquet(top / "t.parquet"), ["t.parquet, row 0", "t.parquet, row 1"]),
    (lambda top: sources.Parquet(top / "t.parquet", FILE, root=top / "photos"), PHOTOS),
    (lambda top: sources.Text(top / "t.txt"), ["t.txt, line 1", "t.txt, line 2"]),
    (lambda top: sources.TFRecord(top / "t.tfrecord"), ["t.tfrecord, the record at offset 0"]),
    (lambda top: sources.OFRecord(top / "part-0"), ["part-0, the record at offset 0"]),
    (lambda top: sources.Arrays(top / "x.npy"), ["row 0", "row 1"]),
    (lambda top: sources.Dataset([7]), ["item 0 of dataset"]),
    (lambda top: sources.Generator(lambda: [7]), ["item 0 of generator"]),
    (lambda top: plugin.Squares.spec(1), ["item 0 of squares"]),
    (lambda top: sources.Concat([photos(top)] * 2), BOTH),
    (lambda top: sources.Mix([photos(top)] * 2, [1, 1], 4), BOTH),
    (lambda top: sources.Filter(photos(top), {"label": "dog"}), PHOTOS[1:]),
    (lambda top: sources.Balanced(photos(top)), PHOTOS),
    (
        lambda top: sources.Packed(sources.Text(top / "t.txt"), top / "tokenizer.json", 64, None),
        ["packed row 0"],
    ),
]


@pytest.mark.parametrize(("make", "expected"), CASES)
def test_names_are_added_and_do_not_depend_on_the_mount(mounts, make, expected):
    for top in mounts:
        samples = read_all(make(top).model_copy(update={"name_field": "name"}))
        assert [sample.pop("name") for sample in samples] == expected
        assert frozen(samples) == frozen(read_all(make(top)))


@pytest.mark.parametrize(("make", "expected"), [c for c in CASES if c[1][0].endswith("g")])
def test_a_split_by_name_hashes_files_names(mounts, make, expected):
    def point(name):
        own = re.sub(r"^sources\[\d\]/", "", name)
        return int.from_bytes(hashlib.sha256(f"0:{own}".encode()).digest()[:6]) / 2**48

    cut = (min(map(point, expected)) + 1) / 2
    for top in mounts:
        named = make(top).model_copy(update={"name_field": "name"})
        split = sources.Split(named, "validation", cut, by="name")
        assert [s["name"] for s in read_all(split)] == [n for n in expected if point(n) < cut]
        assert "positions" not in str(reader_of(split).index.summary.about)


def test_a_members_names_are_a_field_like_any_other(mounts):
    named = photos(mounts[0], name_field="name")
    dogs = sources.Filter(sources.Concat([named, named]), {"name": {"contains": "dog/"}})
    assert [sample["name"] for sample in read_all(dogs)] == ["dog/0.jpg"] * 2
    lines = sources.Jsonl(mounts[0] / "lines", name_field="name")
    some = sources.Filter(lines, {"name": {"contains": "b/"}})
    packed = sources.Packed(some, mounts[0] / "tokenizer.json", 64, None)
    assert reader_of(packed).index.summary.about["packed"]["documents"] == 1


def test_a_window_is_named_after_its_video(mounts):
    for top in mounts:
        samples = read_all(sources.Clips(sources.VideoFolder(top / "videos"), 1, name_field="name"))
        assert [each["name"] for each in samples] == ["run/0.mp4, 0 to 1 s", "run/0.mp4, 1 to 2 s"]


def test_names_replace_no_field(mounts):
    with pytest.raises(SpecError, match=r"source\.name_field: there is a field 'label' already"):
        reader_of(sources.Balanced(photos(mounts[0], name_field="label")))


@pytest.mark.parametrize(
    "chain",
    [
        [],
        pytest.param(
            [ops.RandomHorizontalFlip(1), ops.Rename({"name": "n"})], marks=needs_gather_extension
        ),
    ],
)
def test_arrays_that_are_made_together_keep_their_names(tmp_path, client, host, chain):
    np.save(tmp_path / "image.npy", np.arange(20, dtype=np.uint8).repeat(12).reshape(20, 2, 2, 3))
    source = sources.Arrays(tmp_path / "image.npy", name_field="name")
    name = host(Pipeline(source).map(chain).shuffle().batch(8, last="pad"))
    assert "as one array" in str(client.stats(name))
    for batch in client.loader(name):
        assert batch["n" if chain else "name"] == [f"row {n}" for n in batch["image"][:, 0, 0, 0]]


def test_packed_rows_and_cached_samples_have_names(mounts, client, host):
    top = mounts[0]
    packed = sources.Packed(sources.Text(top / "t.txt"), top / "tokenizer.json", 64, None)
    (plain,) = client.loader(host(Pipeline(packed)))
    (named,) = client.loader(host(Pipeline(packed.model_copy(update={"name_field": "name"}))))
    assert frozen(dict(named)) == frozen(dict(plain) | {"name": ["packed row 0"]})
    fingerprints = set()
    for field in (None, "name", "file"):
        name = host(Pipeline(photos(top, name_field=field)).cache().batch(2))
        fingerprints.add(client.describe(name)["fingerprint"])
        for _ in range(2):
            (batch,) = client.loader(name)
            assert [batch[each] for each in list(batch)[2:]] == [PHOTOS] * bool(field)
    assert len(fingerprints) == 3


def test_a_plugin_keeps_its_own_name_field():
    def people(name_field: str = "first"):
        return [{"who": {"first": "Ada", "last": "Byron"}[name_field]}]

    with pytest.warns(match="has its own 'name_field'"):
        source = feedline.source(people)
    pipeline = Pipeline(sources.Concat([source("last"), source()], name_field="name"))
    assert pipeline.to_dict()["source"]["sources"][0] == {"type": "people", "name_field": "last"}
    assert read_all(pipeline._spec.source) == [
        {"who": "Byron", "name": "sources[0]/item 0 of people"},
        {"who": "Ada", "name": "sources[1]/item 0 of people"},
    ]
