"""Fields that hold dicts, tuples and lists. What is expected is the dataset's own items."""

import json
from collections import UserDict, namedtuple

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from support import nested
from support.data import encode, picture
from support.servers import Server
from support.servers import feedline as command


@pytest.fixture(scope="module")
def server(roots):
    with Server("--plugin=support.nested", roots=roots) as running:
        yield running


def serve(server, name, pipeline, **options):
    server.client.put(name, pipeline)
    return server.client.loader(name, **options)


def plain(value):
    """As Python's own types, with what tells arrays apart."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list) and all(isinstance(each, int) for each in value):
        return value
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, str | bytes | None):
        return value
    value = np.asarray(value)
    is_whole = value.dtype == np.int64
    return value.tolist() if is_whole else (value.dtype.name, value.shape, value.tolist())


def samples_of(loader):
    pairs = (zip(b.ids[b.valid], b.unbatch(valid_only=True), strict=True) for b in loader)
    return {int(number): plain(sample) for batch in pairs for number, sample in batch}


EXPECTED = {number: plain(nested.item(number)) for number in range(7)}


@pytest.mark.parametrize("source", [nested.nested_items, nested.nested_stream])
def test_items_come_back_as_they_were_in_any_batch(server, source):
    pipeline = Pipeline(source()).shuffle(seed=1).batch(4, collate="pad", last="pad")
    server.client.put(name := source.__name__, pipeline)
    for size in (1, 4, 7):
        assert samples_of(server.client.loader(name, batch_size=size)) == EXPECTED
    ranks = [samples_of(server.client.loader(name, rank=rank, world_size=2)) for rank in (0, 1)]
    assert ranks[0] | ranks[1] == EXPECTED
    kinds = [field["kind"] for field in server.client.describe(name)["fields"].values()]
    assert kinds == ["array", "dict", "tuple", "list", "list"]
    first = next(iter(server.client.loader(name)))
    assert [shape[0] for shape in first.shapes["target"]["boxes"]] == list(first.ids % 3 + 1)


@pytest.mark.full
def test_a_thousand_fillers_are_each_a_copy_of_the_first_item(server):
    pipeline = Pipeline(nested.nested_items()).batch(1040, collate="pad", last="pad")
    [batch] = serve(server, "fillers", pipeline)
    assert list(map(plain, batch.unbatch())) == [*EXPECTED.values(), *[EXPECTED[0]] * 1033]


def test_members_are_collated_as_fields_are(server):
    source = nested.nested_items(fields=["target", "pair"])
    batch = next(iter(serve(server, "padded", Pipeline(source).batch(3, collate="pad"))))
    assert batch["target"]["labels"].tolist() == [[0, 0], [0, 0], [0, 1]]
    assert batch["target"]["boxes"].shape == (3, 3, 4)
    assert batch["target"]["about"]["name"] == ["é 0", "é 1", "é 2"]
    assert plain(batch["pair"]) == (
        ("int16", (3, 2), [[0, 0], [1, 1], [2, 2]]),
        ["text 0", "text 1", "text 2"],
    )
    with pytest.raises(DataError, match=r"cannot stack the field 'target.boxes'.* item 1 of"):
        next(iter(serve(server, "stacked", Pipeline(source).batch(3))))

    # Over plain HTTP each member is a tensor, already padded.
    tensors = safetensors.numpy.load(server.get("/v1/pipelines/padded/batches/0").content)
    assert np.array_equal(tensors["feedline.members.target/boxes"], batch["target"]["boxes"])
    assert tensors["feedline.members.target/about/a%2Fb"].tobytes() == b"\xff" * 3


def test_an_op_gets_a_copy_and_the_cache_keeps_its_result(server):
    pipeline = Pipeline(nested.nested_items()).map(nested.brighten()).cache()
    loader = serve(server, "cached", pipeline.batch(4, collate="list"))
    expected = {
        number: sample | {"crops": plain([crop + 100 for crop in nested.crops(number)])}
        for number, sample in EXPECTED.items()
    }
    assert [samples_of(loader) for _ in range(2)] == [expected] * 2
    assert server.client.stats("cached")["cache"] == {"hits": 7, "misses": 7}

    shown = server.get("/v1/pipelines/cached/preview.json").json()["samples"][1]["fields"]
    assert [field["type"] for field in shown] == ["int64", "dict", "tuple", "list[2]", "list[2]"]
    assert shown[2]["text"] == "(0: 1, 1; 1: text 1)"
    assert server.get("/v1/pipelines/cached/preview.png").status_code == 200
    stages = server.get("/v1/pipelines/cached/trace", position=3).json()["stages"]
    assert stages[1]["fields"][0]["text"].startswith("(0: 103, 103, 103; 1: 103,")


def test_an_op_may_make_a_nested_field_anywhere_it_runs(server, photos):
    chain, file = [ops.Decode(), nested.survey()], encode(image := picture(6, 10), "PNG")
    expected = {"sides": (6, 10), "halves": [image[::2], image[:, ::2]]}
    assert plain(feedline.apply(chain, file)["facts"]) == plain(expected)
    server.client.put("surveyed", Pipeline(sources.ImageFolder(photos)).map(*chain))
    answer = server.request("POST", "/v1/pipelines/surveyed/apply", content=file)
    tensors = safetensors.numpy.load(answer.content)
    assert tensors["feedline.members.facts/sides/1"] == 10
    halves = safetensors.numpy.load(tensors["feedline.members.facts/halves"].tobytes())
    assert plain([halves["0"], halves["1"]]) == plain(expected["halves"])


Size = namedtuple("Size", "height width")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (UserDict(a=1), {"a": 1}),
        ({"size": Size(1, 2)}, {"size": {"height": 1, "width": 2}}),
        (("cat", 3), ("cat", 3)),
        ([[1], [2, 3]], [[1], [2, 3]]),
        ({"mixed": ["a", 1]}, {"mixed": ["a", 1]}),
        ({"a": None, "b": [1, None]}, {"a": None, "b": [1, None]}),
        # What could be one array always was, and still is.
        ((1, 2), [1, 2]),
        (["a", 1], ["a", "1"]),
        ([np.ones(1, np.uint8)] * 2, ("uint8", (2, 1), [[1], [1]])),
    ],
)
def test_what_a_value_becomes(given, expected):
    assert plain(feedline.apply([], {"x": given})["x"]) == expected


def test_a_declared_list_stays_one_and_its_items_take_the_dtype():
    fields = {"x": {"kind": "list", "dtype": "float32"}}
    found = feedline.apply([], {"x": [np.ones(1, np.uint8)] * 2}, fields=fields)["x"]
    assert (type(found), plain(found)) == (list, [("float32", (1,), [1.0])] * 2)


@pytest.mark.parametrize(
    ("chain", "value", "message"),
    [
        ([ops.Cast("int8", field="x")], {"a": 1}, "'x' is a dict, not an array"),
        ([ops.PadEnd(3, field="x")], [[1], [2, 3]], "'x' is a list, not an array or strings"),
        ([lambda x: {"a": x}, ops.Cast("int8", field="x")], 1, "'x' is a dict, not an array"),
        ([], {1: "a"}, "keys of a dict in a field should be text"),
        ([], None, "not NoneType"),
    ],
)
def test_what_cannot_work_is_refused_by_name(chain, value, message):
    with pytest.raises(SpecError, match=message):
        feedline.apply(chain, {"x": value})


def test_a_list_that_only_later_turns_uneven_asks_to_be_declared():
    items = [{"x": nested.crops(number)} for number in (1, 0)]
    with (
        feedline.local(Pipeline(sources.Dataset(items)), workers=1) as loader,
        pytest.raises(SpecError, match=r"item 1 .*'x'.*declare kind: list"),
    ):
        list(loader)


def read(items, source=sources.Dataset, **batch):
    with feedline.local(Pipeline(source(items)).batch(2, **batch), workers=1) as loader:
        return list(loader)


@pytest.mark.full
@pytest.mark.parametrize("source", [sources.Dataset, lambda items: sources.Generator(items.copy)])
def test_no_batch_takes_its_form_from_the_shapes_that_happen_to_be_in_it(source):
    def item(boxes, sides):
        members = {"boxes": boxes, "image": Image.new("RGB", (5, 3)), "ids": [1] * sides[0]}
        return {"t": members, "pair": tuple(map(np.zeros, sides))}

    items = [item([], (2, 3)), item([], (2, 2)), item([[1.0, 2, 3, 4]], (1, 1)), item([], (2, 2))]
    batches = read(items, source, collate="pad", pad_to_multiple=8, pad_to={"t.ids": 4})
    assert [batch["t"]["boxes"].shape for batch in batches] == [(2, 0, 0), (2, 1, 4)]
    assert {batch["t"]["image"].shape for batch in batches} == {(2, 8, 8, 3)}
    assert batches[1]["t"]["ids"].tolist() == [[1, 0, 0, 0], [1, 1, 0, 0]]
    assert [type(batch["pair"]) for batch in batches] == [tuple, tuple]


@pytest.mark.full
def test_an_empty_dict_is_not_taken_for_a_number():
    with pytest.raises(DataError, match=r"'x.m' is a dict of \[\] in item 0 .* uint8 with 0 axes"):
        read([{"x": {"m": {}}}, {"x": {"m": np.uint8(7)}}])


@pytest.mark.full
@pytest.mark.parametrize("source", [nested.with_nulls, nested.with_nulls_streamed])
def test_a_member_may_be_null_in_any_samples(server, source):
    server.client.put(name := source.__name__, Pipeline(source()).cache().batch(4, collate="pad"))
    expected = dict(enumerate(map(plain, nested.NULLS)))
    for size in (1, 2, 4):
        assert samples_of(server.client.loader(name, batch_size=size)) == expected
    assert next(iter(server.client.loader(name)))["x"]["name"] == [None, "b", "c", "d"]
    shown = server.get(f"/v1/pipelines/{name}/preview.json").json()["samples"][0]["fields"]
    assert shown[0]["text"].startswith("(name: null; size: null")


@pytest.mark.full
def test_check_finds_nothing_wrong_with_null_members(tmp_path):
    (tmp_path / "spec.json").write_text(
        '{"source": {"type": "with_nulls"}, "batch": {"size": 2, "collate": "pad"}}'
    )
    run = command(
        "check", "spec.json", "--all", f"--plugin={nested.__file__}", "--workers=1", cwd=tmp_path
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_an_op_keeps_all_of_a_dict_even_if_a_key_is_the_fields_name():
    given = {"image": {"image": 1, "mask": 2}}
    assert plain(feedline.apply([lambda members: members], given)) == given


def test_boxes_that_would_stay_behind_are_warned_of():
    given = {"image": picture(4, 4), "target": {"boxes": np.ones((1, 4))}}
    with pytest.warns(UserWarning, match="'target.boxes' does not move with the image"):
        feedline.apply([ops.RandomHorizontalFlip()], given)


@pytest.mark.full
def test_samples_with_other_keys_are_named(tmp_path):
    (tmp_path / "uneven.py").write_text(
        "import feedline\n@feedline.source\ndef uneven():\n"
        "    return [{'x': {'b' if n == 20 else 'a': n}} for n in range(21)]\n"
    )
    (tmp_path / "spec.json").write_text(
        json.dumps({"source": {"type": "uneven"}, "batch": {"size": 3}})
    )
    run = command("check", "spec.json", "--all", "--plugin=uneven.py", "--workers=1", cwd=tmp_path)
    assert "item 20 of uneven  the batch  'x' is a dict of ['b'], not a dict of ['a']" in run.stdout


def test_a_client_that_does_not_name_the_feature_is_told_to_upgrade(server):
    server.client.put("gated", Pipeline(nested.nested_items(fields=["number", "crops"])))
    body = server.get("/v1/pipelines/gated/stream").content
    assert b"'crops' holds nested values, which this client would misread; upgrade it" in body
    assert b"feedline.ids" not in body


@pytest.mark.full
def test_the_release_misreads_neither_the_batches_nor_the_index(server, released, roots):
    server.client.put("spooled", Pipeline(nested.nested_stream()).batch(2, collate="pad"))
    code = """
import sys, feedline
try:
    next(iter(feedline.Client(sys.argv[1]).loader("spooled")))
except feedline.FeedlineError as error:
    print(error)
"""
    assert "holds nested values" in released.python(code, server.url)
    with released.server("--plugin=support.nested", roots=roots, state=server.state) as old:
        assert "has version 2; upgrade Feedline" in released.python(code, old.url)


@pytest.mark.full
def test_only_an_index_with_new_kinds_has_the_newer_version(server, photos):
    def version(name, source):
        server.client.put(name, Pipeline(source))
        record = json.loads((server.state / f"pipelines/{name}.json").read_text())
        return json.loads((server.state / "indexes" / record["index"] / "index.json").read_text())[
            "version"
        ]

    assert version("flat", sources.ImageFolder(photos)) == 1
    assert version("within", sources.Concat([nested.nested_stream()], fields=["number"])) == 2


@pytest.mark.full
@pytest.mark.parametrize("device", [None, "cpu"])
def test_every_array_becomes_a_tensor(server, device):
    torch = pytest.importorskip("torch", reason="needs torch (make reference)")
    from feedline.torch import TorchLoader

    pipeline = Pipeline(nested.nested_items()).batch(4, collate="pad")
    loader = TorchLoader(serve(server, "tensors", pipeline), device)
    batch = next(iter(loader)).to("cpu")
    arrays = [batch["target"]["boxes"], batch["pair"][0], batch["crops"][0][1]]
    assert all(
        isinstance(each, torch.Tensor) for each in [*arrays, batch["turns"][0][0]["size"][0]]
    )
    assert isinstance(batch.shapes["target"]["boxes"], np.ndarray)
    loader.set_epoch(1)
    assert samples_of(loader) == EXPECTED
