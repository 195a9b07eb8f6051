"""The cache, on real servers. What is expected is always the same pipeline with no cache."""

import gzip
import io
import os
import shutil
import tarfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from support.annotated import write_coco, write_voc
from support.dask import on_dask
from support.data import MEAN, STD, encode, record, training, write, write_numbered, write_photos
from support.records import tfrecord
from support.servers import Server, limited, wait_until
from support.tiers import kept_processes
from support.tokens import write_tokenizer

CROP = [ops.RandomResizedCrop(24), ops.RandomHorizontalFlip()]
PLUGIN = """
import os, numpy as np, feedline

@feedline.op
def noise(image):
    return image + np.random.randint(0, 256, image.shape, np.uint8)

@feedline.op(deterministic=True, version=os.environ.get("SHIFT", "1"))
def shift(image):
    return image + np.uint8(os.environ.get("SHIFT", "1"))

class Rows:
    def __len__(self):
        return 6
    def __getitem__(self, number):
        return np.random.randint(0, 256, (4, 4, 3), np.uint8)

@feedline.source(fields="image")
def undeclared():
    return Rows()

@feedline.source(fields="image", deterministic=True)
def declared():
    return Rows()
"""


def cached(pipeline):
    document = pipeline if isinstance(pipeline, dict) else pipeline.to_dict()
    return document | {"cache": True}


def epoch(client, name, number=0):
    """Its batches, and how many of its samples came from the cache."""

    def hits():
        return (client.stats(name)["cache"] or {"hits": 0})["hits"]

    # Through the route for one batch, since a stream would go on into the next epoch.
    before, steps = hits(), len(client.loader(name))
    path = f"/v1/pipelines/{name}/batches"
    answers = [client.server.get(f"{path}/{step}", epoch=number) for step in range(steps)]
    assert [answer.status_code for answer in answers] == [200] * steps, answers[-1].text
    return [answer.content for answer in answers], hits() - before


def client_of(server):
    server.client.server = server
    return server.client


def compare(server, pipeline, name="pipeline", epochs=2):
    """The hits of each epoch, all of which must equal those with no cache."""
    client = client_of(server)
    client.put("plain", pipeline, replace=True)
    client.put(name, cached(pipeline), replace=True)
    found = [epoch(client, name, number) for number in range(epochs)]
    assert [batches for batches, _ in found] == [
        epoch(client, "plain", number)[0] for number in range(epochs)
    ]
    return [hits for _, hits in found]


def cache_files(server):
    return sorted((server.state / "cache").glob("*.samples"))


def settle():
    """A file that has only just been written is not cached yet."""
    time.sleep(0.05)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return f"--plugin={write(tmp_path_factory.mktemp('plugin') / 'cached_code.py', PLUGIN)}"


@pytest.fixture(scope="module")
def server(roots, plugin):
    with Server(plugin, roots=roots, prelude=kept_processes()) as running:
        yield running
        assert "Traceback" not in running.log
        assert "starting another" not in running.log


@pytest.fixture
def folder(tmp_path):
    write_photos(tmp_path / "photos", 12)
    settle()
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("chain", "ends_with"),
    [
        ([ops.Decode(), *CROP, ops.Normalize(MEAN, STD)], "after decode"),
        ([ops.Decode(), ops.Resize(32), ops.RandomCrop(24)], "after resize"),
        ([ops.Decode(), ops.Resize(32), ops.CenterCrop(24), ops.ToTensor()], "after to_tensor"),
        ([ops.Decode("gray"), ops.Normalize(3, 7), ops.HwcToChw(), *CROP], "after hwc_to_chw"),
        ([ops.Decode(), ops.Views({"a": CROP, "b": CROP})], "after views"),
        ([ops.Decode(), ops.RandomApply([ops.Pad(2)]), ops.Resize([9, 9])], "after decode"),
        ([ops.Decode(reduced=True), ops.RandomResizedCrop(8)], "as the source gives"),
        ([ops.Decode(reduced=True), ops.CenterCrop(40), *CROP], "as the source gives"),
        ([ops.Decode(reduced=True), ops.Resize(12), ops.RandomCrop(8)], "after resize"),
        ([], "as the source gives"),
    ],
)
def test_the_ops_before_the_first_random_one_are_cached(server, folder, chain, ends_with):
    pipeline = Pipeline(sources.ImageFolder(folder)).map(chain).shuffle().batch(5)
    assert compare(server, pipeline) == [0, 12]
    assert ends_with in server.client.stats("pipeline")["rewrites"][-1]


@pytest.mark.parametrize("chain", [[], [ops.Decode(), ops.Resize(30), ops.RandomHorizontalFlip()]])
def test_annotations_are_cached_with_their_image(server, tmp_path, chain):
    images, annotations = write_coco(tmp_path)
    settle()
    pipeline = Pipeline(sources.Coco(images, annotations, masks=True)).map(chain)
    first, second = compare(server, pipeline.batch(3, collate="list"))
    assert (first, second) == (0, server.client.describe("pipeline")["samples"])


def test_tokens_are_cached_under_their_tokenizers_content(server, tmp_path):
    lines = Pipeline(sources.Text(write(tmp_path / "a.txt", "the river\na stone\n")))
    settle()
    for unused in (0, 5):  # The same file then gives other ids.
        op = ops.Tokenize(write_tokenizer(tmp_path / "tokenizer.json", unused=unused))
        assert compare(server, lines.map(op).batch(2, collate="pad")) == [0, 2]
        assert "after tokenize" in server.client.stats("pipeline")["rewrites"][-1]


def test_a_mask_file_is_watched_as_its_image_is(server, tmp_path):
    write_voc(tmp_path, "a", [("dog", 1, 1, 9, 9)])
    settle()
    pipeline = Pipeline(sources.Voc(tmp_path, masks=True)).map(ops.Decode())
    assert compare(server, pipeline) == [0, 1]
    (tmp_path / "SegmentationClass/a.png").touch()
    settle()
    assert compare(server, pipeline) == [0, 1]


@pytest.mark.full
def test_pipelines_share_a_cache_only_if_source_and_prefix_agree(server, folder):
    def hits(*chain):
        return compare(server, Pipeline(sources.ImageFolder(folder)).map(chain), epochs=1)[0]

    assert hits(ops.Decode(), ops.RandomCrop(9)) == 0
    assert hits(ops.Decode(), *CROP, ops.ToTensor()) == 12
    assert hits(ops.Decode("bgr"), ops.RandomCrop(9)) == 0
    fixed = [ops.Decode(), ops.Resize([9, 9]), ops.Normalize(MEAN, STD)]
    assert hits(*fixed) == 0
    assert hits(*fixed, ops.RandomHorizontalFlip()) == 0  # Here the floats are what is cached.


def test_a_rewritten_file_is_never_served_stale(server, tmp_path):
    def bitmap(value):
        return encode(np.full((2, 2, 3), value, np.uint8), "BMP")

    files = [write(tmp_path / f"{number}.bmp", bitmap(number)) for number in range(3)]
    settle()
    assert compare(server, Pipeline(sources.ImageFolder(tmp_path)).map(ops.Decode())) == [0, 3]

    def values():
        return [value for batch in server.client.loader("pipeline") for value in batch["image"]]

    times = files[1].stat()
    files[1].write_bytes(bitmap(77))
    os.utime(files[1], ns=(times.st_atime_ns, times.st_mtime_ns))
    for _ in range(3):
        assert [image.max() for image in values()] == [0, 77, 2]
        settle()
    files[2].write_bytes(bitmap(2) + b"more")
    with pytest.raises(DataError, match=r"2\.bmp has changed"):
        values()


def tar_of(member):
    file, entry = io.BytesIO(), tarfile.TarInfo("0.txt")
    entry.size = len(member)
    with tarfile.open(fileobj=file, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(member))
    return file.getvalue()


def saved(save, value):
    save(file := io.BytesIO(), value)
    return file.getvalue()


def parquet_of(file, word):
    pq.write_table(pa.table({"x": [word * 5000]}), file, compression="none", use_dictionary=False)


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("text", "a.txt", lambda word: word),
        ("jsonl", "a.jsonl", lambda word: b'{"x": "%b"}' % word),
        ("tfrecord", "a.tfrecord", lambda word: tfrecord({"x": ("bytes", [word])})),
        ("webdataset", "a.tar", tar_of),
        ("arrays", "a.npy", lambda word: saved(np.save, np.array([list(word) * 20_000]))),
        ("parquet", "a.parquet", lambda word: saved(parquet_of, word)),
        ("csv", "a.jpg", lambda word: word),
    ],
)
def test_every_kind_of_file_is_cached_until_it_changes(server, tmp_path, kind, name, content):
    path = file = write(tmp_path / name, content(b"old"))
    if kind == "csv":
        path = write(tmp_path / "a.csv", "image,label\na.jpg,1\n")
    settle()
    assert compare(server, {"source": {"type": kind, "path": str(path)}}) == [0, 1]
    old, _ = epoch(server.client, "pipeline")
    file.write_bytes(content(b"new"))
    settle()
    if kind != "csv":  # A shard is held to its checksums, and the cache must not hide that.
        for each in ("pipeline", "plain"):
            with pytest.raises(DataError, match="has changed"):
                list(server.client.loader(each))
            server.client.put(each, server.client.describe(each)["spec"], replace=True)
    new, _ = epoch(server.client, "plain")
    assert epoch(server.client, "pipeline") == (new, 0) != (old, 0)


def test_lines_that_move_within_a_file_are_not_served_stale_after_a_new_scan(server, tmp_path):
    spec = cached(Pipeline(sources.Text(file := tmp_path / "a.txt")))
    write(file, b"aa\n\nbb\ncc\n")
    settle()
    server.client.put("moved", spec)
    list(server.client.loader("moved"))
    write(file, b"aa\nbb\n\ncc\n")
    settle()
    server.client.put("moved", spec, replace=True)
    assert [batch["text"][0] for batch in server.client.loader("moved")] == ["aa", "bb", "cc"]


def test_a_spooled_file_is_cached(server, tmp_path):
    path = write(tmp_path / "a.txt.gz", gzip.compress(b"one\ntwo"))
    assert compare(server, Pipeline(sources.Text(path))) == [0, 2]


def test_bad_samples_are_skipped_as_with_no_cache(server, tmp_path):
    pipeline = write_numbered(tmp_path, 6, bad=[2]).on_error("skip").batch(6)
    settle()
    assert compare(server, pipeline) == [0, 5]


@pytest.mark.full
def test_users_code_counts_as_random_unless_it_says_otherwise(server, folder):
    def spec(source, *names):
        return {"source": source, "transforms": [{"op": name} for name in names]}

    photos = {"type": "image_folder", "path": str(folder), "limit": 1}
    assert compare(server, spec(photos, "decode", "shift", "noise", "shift")) == [0, 1]
    assert "after shift at transforms[1]" in server.client.stats("pipeline")["rewrites"][-1]
    assert compare(server, spec({"type": "declared"}, "noise")) == [0, 6]
    assert compare(server, spec({"type": "undeclared"}, "shift")) == [0, 0]
    assert "deterministic=True" in server.client.describe("pipeline")["warnings"][0]


def test_a_deterministic_op_cannot_take_a_generator():
    op = ops.Function(lambda image, rng: image, deterministic=True)
    with pytest.raises(SpecError, match="takes rng, so it cannot be deterministic"):
        feedline.apply([op], np.zeros((2, 2, 3)))


@pytest.mark.full
def test_local_runs_a_deterministic_function_once_a_sample(folder, tmp_path):
    def counted(image):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return image

    pipeline = Pipeline(sources.ImageFolder(folder)).map(
        ops.Decode(), ops.Function(counted, deterministic=True), *CROP
    )
    with feedline.local(pipeline.cache(), workers=1) as loader:
        assert record(loader) != record(loader)
    assert (tmp_path / "calls").read_text() == "." * 12


@pytest.mark.full
def test_it_outlives_a_restart_and_damage_but_not_a_new_version(roots, folder, plugin):
    pipeline = training(folder).to_dict()
    pipeline["transforms"].insert(1, {"op": "shift"})
    with Server(plugin, roots=roots, workers=1) as server:
        assert compare(server, pipeline, epochs=1) == [0]
        with Server(plugin, roots=roots, workers=1, state=server.state) as second:
            assert compare(second, pipeline, epochs=1) == [12]

        server.kill()
        (file,) = cache_files(server)
        content = bytearray(file.read_bytes())
        content[2000:2100] = bytes(100)  # A page that never reached the disk, in the first entry.
        file.write_bytes(content[:-100])
        server.start()
        assert compare(server, pipeline) == [10, 12]

        with Server(plugin, roots=roots, workers=1, state=server.state, env={"SHIFT": "2"}) as new:
            assert compare(new, pipeline, epochs=1) == [0]


@pytest.mark.full
@pytest.mark.parametrize(
    "harm",
    [
        lambda file: os.truncate(file, file.stat().st_size // 2),
        lambda file: file.write_bytes(np.random.default_rng(0).bytes(file.stat().st_size)),
        lambda file: file.unlink(),
    ],
    ids=["cut", "overwritten", "removed"],
)
def test_harm_to_a_cache_in_use_costs_only_speed(server, folder, harm):
    others = cache_files(server)
    assert compare(server, training(folder)) == [0, 12]
    (file,) = set(cache_files(server)) - set(others)
    harm(file)
    first, second = compare(server, training(folder))
    assert first < second == 12


def test_the_folder_may_be_deleted_under_a_server(server, folder):
    assert compare(server, training(folder)) == [0, 12]
    expected, _ = epoch(server.client, "plain", 2)
    shutil.rmtree(server.state / "cache")
    assert epoch(server.client, "pipeline", 2) == (expected, 0)


@pytest.mark.full
def test_a_dask_worker_that_sees_the_state_folder_uses_it(roots, folder):
    with on_dask(roots) as (cluster, server):
        cluster.add_worker(1)
        assert compare(server, training(folder)) == [0, 12]


@pytest.mark.full
def test_writes_that_fail_cost_only_speed(roots, folder):
    with Server(roots=roots, workers=1, prelude=limited("FSIZE", 60000)) as server:
        first, second = compare(server, training(folder))
        assert first == 0 < second < 12
        assert "starting another" not in server.log


@pytest.mark.full
def test_a_full_cache_gains_in_proportion_and_yields_only_when_unused(roots, tmp_path):
    def bitmaps(name):
        for number in range(40):
            pixels = np.full((50, 40, 3), number, np.uint8)
            write(tmp_path / name / f"{number}.bmp", encode(pixels, "BMP"))
        settle()
        return training(tmp_path / name)

    def fills(pipeline, name):
        return wait_until(lambda: compare(server, pipeline, name, epochs=1) == [10])

    budget, first, second = 65_000, bitmaps("first"), bitmaps("second")
    with Server(f"--max-cache-bytes={budget}", roots=roots) as server:
        assert compare(server, first, "first", epochs=4) == [0, 10, 10, 10]
        assert compare(server, second, "second") == [0, 0]
        assert compare(server, first, "first") == [10, 10]
        server.client.delete("first")
        fills(second, "second")
        assert sum(file.stat().st_size for file in cache_files(server)) <= budget
        fills(bitmaps("second"), "second")  # Every entry is now out of date.
