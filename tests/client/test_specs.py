import json
import pickle

import pytest
import yaml

from feedline import FeedlineError, Pipeline, SpecError, ops, sources
from support.data import MEAN, STD, training, write

YAML = """\
source: {type: image_folder, path: données}
transforms:
  - {op: decode}
  - {op: random_resized_crop, size: 32}
  - {op: random_horizontal_flip}
  - {op: normalize, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
  - {op: hwc_to_chw}
batch: {size: 8, collate: stack, last: keep}
shuffle: true
seed: 0
on_error: fail
cache: false
"""
JSON = json.dumps(yaml.safe_load(YAML), indent="\t", ensure_ascii=False)
SOURCE = {"type": "image_folder", "path": "x"}


@pytest.mark.parametrize(("suffix", "text"), [("yaml", YAML), ("JSON", JSON)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_python_give_one_pipeline(tmp_path, suffix, text, encoding):
    file = write(tmp_path / f"spec.{suffix}", text.replace("\n", "\r\n").encode(encoding))
    assert Pipeline.from_file(file) == training("données")


def test_a_pipeline_is_immutable_data():
    pipeline = training("x")
    longer = pipeline.map(ops.Cast("float16"))
    assert len(pipeline.to_dict()["transforms"]) + 1 == len(longer.to_dict()["transforms"])
    assert (
        Pipeline.from_dict(pipeline.to_dict()) == pipeline == pickle.loads(pickle.dumps(pipeline))
    )


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"shufle": True}, "shufle: unknown key; did you mean 'shuffle'?"),
        ({"batch": {"Size": 2}}, "batch.Size: unknown key; did you mean 'size'?"),
        ({"batch": {"last": "dorp"}}, "batch.last: unknown value 'dorp'; did you mean 'drop'?"),
        ({"batch": {"size": 0}}, "batch.size: should be greater than or equal to 1, got 0"),
        ({"batch": 32}, "batch: expected keys and values"),
        ({"version": 2}, "version: this Feedline reads version 1, not 2"),
        ({"source": {"type": "ImageFolder"}}, "source.type: unknown source 'ImageFolder'; did you"),
        ({"source": {"type": "image_folder"}}, "source.path: this is required"),
        ({"transforms": ["decode"]}, "transforms[0]: expected keys and values; write {op: decode}"),
        ({"transforms": [{"size": 3}]}, "transforms[0]: needs the key 'op'"),
        ({"transforms": [{"op": "decode"}, {"op": "rezise"}]}, "transforms[1].op: unknown op"),
        (
            {"transforms": [{"op": "resize", "sise": 3}]},
            "[0].sise: unknown key; did you mean 'size'",
        ),
        ({"transforms": [{"op": "resize", "size": True}]}, "[0].size: expected a whole number"),
        (
            {"transforms": [{"op": "resize", "size": [1, 2, 3]}]},
            "or [height, width], got [1, 2, 3]",
        ),
        ({"transforms": [{"op": "resize", "size": 9, "max_size": 8}]}, "[0]: max_size needs"),
        ({"transforms": [{"op": "decode", "mode": "RGB"}]}, "did you mean 'rgb'?"),
        (
            {"transforms": [{"op": "normalize", "mean": 0, "std": 0}]},
            "std: expected a number above",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_the_fix(server, change, says):
    document = {"source": SOURCE} | change
    for define in (Pipeline.from_dict, lambda spec: server.client.put("bad", spec)):
        with pytest.raises(SpecError) as caught:
            define(document)
        assert says in str(caught.value)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: ops.Resize(0), "Resize.size: expected"),
        (lambda: ops.Decode(colour="rgb"), "Decode.colour: unknown key"),
        (lambda: ops.CenterCrop(1, 2), "at most 1 positional"),
        (lambda: ops.RandomResizedCrop(8, scale=(1, 0.5)), "swap them"),
        (lambda: Pipeline("folder"), "source: expected"),
        (lambda: Pipeline(sources.ImageFolder("x")).batch(2, last="wrap"), "batch.last"),
    ],
)
def test_python_mistakes_are_value_errors_at_once(make, says):
    with pytest.raises(ValueError, match=says) as caught:
        make()
    assert isinstance(caught.value, FeedlineError)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("source: {type: image_folder\nseed: 1", "not valid YAML at line 2"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("", "expected keys and values"),
        ("seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("a: &a [*a]", "nested more than"),
        ("[" * 5000, "nested more than"),
        (
            "a0: &a0 {k: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12)),
            "aliases expanded",
        ),
    ],
    ids=["syntax", "twice", "empty", "tag", "cycle", "deep", "aliases"],
)
def test_a_broken_file_is_refused_by_name(tmp_path, text, says):
    with pytest.raises(SpecError, match=f"spec.yaml: .*{says}"):
        Pipeline.from_file(write(tmp_path / "spec.yaml", text))


def test_yaml_keys_stay_as_typed(tmp_path):
    text = "source: {type: image_folder, path: 2024, class_indexing: {no: 0, 007: 1, 1.10: 2}}"
    source = Pipeline.from_file(write(tmp_path / "spec.yaml", text)).to_dict()["source"]
    assert (source["path"], source["class_indexing"]) == ("2024", {"no": 0, "007": 1, "1.10": 2})


@pytest.mark.parametrize(
    ("chain", "says"),
    [
        ([ops.Resize(8)], r"transforms\[0\]: resize: .*put decode before"),
        ([ops.Decode(), ops.Decode()], r"transforms\[1\].*decoded already"),
        ([ops.Decode(field="img")], "no field 'img'; did you mean 'image'"),
        ([ops.Decode(), ops.Normalize(0.5, [0.2, 0.2, 0.2])], "put to_tensor before normalize"),
        ([ops.Decode("gray"), ops.Normalize(MEAN, STD)], "3 values for 1 channel"),
        ([ops.Decode(), ops.ToTensor(), ops.HwcToChw()], "CHW already"),
        ([ops.CenterCrop(2, field="label")], "not an image"),
    ],
)
def test_a_chain_that_cannot_work_is_refused_when_put(client, photos, chain, says):
    with pytest.raises(SpecError, match=says):
        client.put("impossible", Pipeline(sources.ImageFolder(photos)).map(*chain))
    # A put that was slow enough to be answered with 202 stays listed, as failed.
    assert {p["status"] for p in client.pipelines() if p["name"] == "impossible"} <= {"failed"}
