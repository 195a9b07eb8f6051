"""Boxes as users store them, and the fields that must stay in step with them."""

import json
import tarfile
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from support.data import encode, picture, write
from support.records import tfrecord
from support.scans import read_all
from support.tiers import library

CORNERS = [[0, 1, 2, 4], [12, 8, 20, 13]]
STORED = {
    "xyxy": CORNERS,
    "xywh": [[0, 1, 2, 3], [12, 8, 8, 5]],
    "cxcywh": [[1, 2.5, 2, 3], [16, 10.5, 8, 5]],
    "yxyx": [[1, 0, 4, 2], [8, 12, 13, 20]],
    "xyxy_inclusive": [[0, 1, 1, 3], [12, 8, 19, 12]],
}
CROP, FLIP = ops.CenterCrop([10, 20]), ops.RandomHorizontalFlip(1)  # The crop drops the first box.
BOXES = {"boxes": {"role": "boxes"}}


def applied(chain, boxes, fields=BOXES, **more):
    return feedline.apply(chain, {"image": picture(20, 30), "boxes": boxes, **more}, fields=fields)


@pytest.mark.parametrize("format", STORED)
def test_each_format_becomes_corners_and_converts_back(format):
    fields = {"boxes": {"format": format}}
    boxes = applied([FLIP], STORED[format], fields)["boxes"]
    assert (boxes.tolist(), boxes.dtype) == ([[28, 1, 30, 4], [10, 8, 18, 13]], np.float32)
    back = applied([ops.ConvertBoxes(format)], STORED[format], fields)["boxes"]
    assert back.tolist() == STORED[format]
    assert applied([FLIP], [], fields)["boxes"].shape == (0, 4)


@pytest.mark.full
@pytest.mark.parametrize("format", ["xywh", "cxcywh"])
def test_formats_agree_with_torchvision(format):
    stored = np.random.default_rng(0).uniform(0, 900, (99, 4)).astype(np.float32)
    theirs = library("torchvision.ops").box_convert(library("torch").tensor(stored), format, "xyxy")
    assert np.array_equal(applied([], stored, {"boxes": {"format": format}})["boxes"], theirs)


def parquet(folder, rows, fields):
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    return sources.Parquet(folder / "a.parquet", fields=fields)


def jsonl(folder, rows, fields):
    return sources.Jsonl(write(folder / "a.jsonl", "\n".join(map(json.dumps, rows))), fields=fields)


def arrays(folder, rows, fields):
    np.save(folder / "bbox.npy", [row["bbox"] for row in rows])
    return sources.Arrays(folder / "bbox.npy", fields=fields)


def webdataset(folder, rows, fields):
    with tarfile.open(folder / "a.tar", "w") as archive:
        for number, row in enumerate(rows):
            archive.add(write(folder / "member", json.dumps(row)), f"{number}.json")
    fields = {name: spec | {"key": f"json.{spec['key']}"} for name, spec in fields.items()}
    return sources.WebDataset(folder / "a.tar", fields=fields)


def records(folder, rows, fields):
    flat = (tfrecord({"bbox": ("int64", np.ravel(row["bbox"]).tolist())}) for row in rows)
    return sources.TFRecord(write(folder / "a.tfrecord", b"".join(flat)), fields=fields)


@pytest.mark.parametrize("stored_as", [parquet, jsonl, arrays, webdataset, records])
def test_a_source_converts_its_boxes_once(client, host, tmp_path, stored_as):
    rows, fields = [{"bbox": STORED["xywh"]}] * 3, {"boxes": {"key": "bbox", "format": "xywh"}}
    loader = client.loader(host(Pipeline(stored_as(tmp_path, rows, fields)).batch(3)))
    assert next(iter(loader))["boxes"].tolist() == [CORNERS] * 3


@pytest.mark.parametrize("makes", [list, iter])
def test_users_own_datasets_convert_their_boxes_once(makes):
    items = [{"boxes": STORED["xywh"]}, {"boxes": []}]
    source = sources.Generator(lambda: makes(items), fields={"boxes": {"format": "xywh"}})
    assert [sample["boxes"].tolist() for sample in read_all(source)] == [CORNERS, []]


def test_an_op_may_declare_the_format_that_it_gives():
    scale = ops.Function(
        lambda image, boxes: boxes * np.tile(image.shape[1::-1], 2),
        inputs=["image", "boxes"],
        outputs={"boxes": {"format": "cxcywh"}},
    )
    flipped = applied([scale, FLIP], [[0.25, 0.5, 0.5, 0.5]], None)
    assert flipped["boxes"].tolist() == [[15, 5, 30, 15]]


@pytest.mark.parametrize("op", [FLIP, CROP, ops.Resize(9), ops.ConvertBoxes("xywh")])
@pytest.mark.parametrize("box", [[12, 2, 8, 5], [2, 8, 8, 5]])
def test_a_box_that_is_inside_out_is_never_moved(op, box):
    with pytest.raises(DataError, match=rf"{box[0]}, {box[1]}, 8, 5\] has x2 < x1.*format: xywh"):
        applied([op], np.uint8([CORNERS[0], box]))
    assert applied([ops.ToTensor()], [box])["boxes"].tolist() == [box]


@pytest.mark.parametrize("fields", [BOXES, {"boxes": {"format": "xywh"}}])
@pytest.mark.parametrize("op", [FLIP, CROP, ops.ConvertBoxes("xywh")])
@pytest.mark.parametrize("box", [[1, np.nan, 8, 5], [1, 2, np.inf, 5], [-np.inf, 2, 8, 5]])
def test_a_box_that_is_not_finite_is_bad(fields, op, box):
    with pytest.raises(DataError, match=r"'boxes'.* 5\.0\] is not finite"):
        applied([op], [CORNERS[0], box], fields)


@pytest.mark.parametrize(
    ("box", "says"), [([9, 9, -2, 2], "negative width"), ([0.5, 0.5, 0.25, 1], "fractions")]
)
def test_boxes_that_cannot_be_in_their_format_are_bad(box, says):
    with pytest.raises(DataError, match=f"'boxes' is not as declared.*{says}"):
        applied([], [box], {"boxes": {"format": "cxcywh"}})


@pytest.mark.parametrize("other", [{"role": "keypoints"}, {"shape": [4]}, {"dtype": "text"}])
def test_only_boxes_have_a_format(other):
    with pytest.raises(SpecError, match="format is for numbers with role: boxes"):
        sources.Jsonl("a.jsonl", fields={"boxes": {"format": "xywh", **other}})


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"kinds": [7, 9]}, ["kinds"]),
        ({"names": ["cat", "dog"], "area": [6.0, 40.0]}, ["names", "area"]),
        ({"target": {"kinds": [7, 9], "id": 3}}, ["target.kinds"]),
        ({"id": 3, "caption": "two", "size": [20, 30, 3], "other": picture(2, 30)}, []),
    ],
)
def test_fields_that_may_fall_out_of_step_are_warned_of(more, named):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        applied([CROP, FLIP], CORNERS, **more)
    assert [str(each.message).split("'")[1] for each in caught] == named
    assert all("role: instances" in str(each.message) for each in caught)


def test_one_value_is_not_one_for_each_instance():
    with pytest.raises(DataError, match="'label' is one value"):
        applied([CROP], CORNERS, BOXES | {"label": {"role": "instances"}}, label="ox")


class TestLabelsFromLookup:
    LOOKUP = ops.Lookup(["ox", "cat", "dog"], field="names")

    @pytest.fixture
    def served(self, client, host, tmp_path):
        row = {"image": encode(picture(20, 30)), "boxes": CORNERS, "names": ["cat", "dog"]}
        fields = {"image": {}, "boxes": {"format": "xyxy"}, "names": {"role": "instances"}}
        source = parquet(tmp_path, [row], fields)

        def serve(*chain):
            name = host(Pipeline(source).map(ops.Decode(), *chain).batch(1, collate="list"))
            return next(iter(client.loader(name)))["names"][0].tolist(), client.describe(name)

        return serve

    @pytest.mark.parametrize("crop", [CROP, ops.RandomApply([CROP], p=1)])
    def test_they_are_dropped_with_their_boxes(self, served, crop):
        labels, description = served(self.LOOKUP, crop, FLIP)
        assert (labels, description.get("warnings") or []) == ([2], [])

    def test_only_a_lookup_before_a_move_has_other_kernels(self, served):
        chains = [(self.LOOKUP,), (CROP, self.LOOKUP), (self.LOOKUP, CROP)]
        plain, after, before = (served(*chain)[1]["kernels"] for chain in chains)
        assert plain == after != before
