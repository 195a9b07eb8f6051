"""The COCO source, through a real server and against pycocotools."""

import json
from math import inf, nan

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from pycocotools.coco import COCO

from feedline import DataError, Pipeline, SpecError, ops, sources
from support.annotated import write_coco
from support.data import encode, frozen, picture, reference_data, write
from support.scans import read_all, reader_of
from support.tiers import full


@pytest.fixture
def served(client, host):
    def read(source, *chain):
        name = host(Pipeline(source).map(*chain).batch(3, collate="list"))
        return [s for batch in client.loader(name) for s in batch.unbatch()], client.describe(name)

    return read


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize(
    "file",
    [
        "made",
        *map(full, ["instances_train2017", "instances_val2017", "person_keypoints_train2017"]),
    ],
)
def test_annotations_agree_with_pycocotools(served, tmp_path, file):
    if file == "made":
        images, annotations = write_coco(tmp_path)
    else:
        folder = reference_data("formats/coco")
        images, annotations = folder / file.split("_")[-1], folder / f"annotations/{file}.json"
    has_points = not file.startswith("instances")
    samples, description = served(
        sources.Coco(images, annotations, masks=True, keypoints=has_points), ops.Decode()
    )
    coco = COCO(annotations)
    assert [sample["image_id"] for sample in samples] == sorted(coco.imgs)
    labels = {number: label for label, number in enumerate(sorted(coco.cats), 1)}
    assert description["classes"] == {
        coco.cats[number]["name"]: label for number, label in labels.items()
    }
    assert description["category_ids"] == {
        each["name"]: number for number, each in coco.cats.items()
    }
    for sample in samples:
        image, found = coco.imgs[sample["image_id"]], coco.imgToAnns[sample["image_id"]]
        size = (image["height"], image["width"])
        assert sample["image"].shape[:2] == tuple(sample["original_size"]) == size
        boxes = np.array([each["bbox"] for each in found]).reshape(-1, 4)
        expected = {
            "boxes": np.hstack(
                [boxes[:, :2], np.minimum(boxes[:, :2] + boxes[:, 2:], size[::-1])]
            ).astype("f4"),
            "labels": np.array([labels[each["category_id"]] for each in found], np.int64),
            "iscrowd": np.array([each["iscrowd"] for each in found], np.int64),
            "masks": np.array([coco.annToMask(each) for each in found], np.uint8).reshape(
                -1, *size
            ),
        }
        if has_points:
            shape = (-1, len(description["keypoints"]), 3)
            expected["keypoints"] = np.array([each["keypoints"] for each in found], "f4").reshape(
                shape
            )
        assert frozen({name: sample[name] for name in expected}) == frozen(expected)


def test_options_for_labels_crowds_and_empty_images(served, tmp_path):
    def crowd_only(document):
        document["annotations"][0]["iscrowd"] = 1

    files = write_coco(tmp_path, 5, crowd_only)
    samples, _ = served(sources.Coco(*files, raw_labels=True, skip_empty=True))
    assert {s["image_id"].item(): s["labels"].tolist() for s in samples} == {
        102: [10, 20],
        103: [10, 20, 30],
    }
    samples, _ = served(sources.Coco(*files, crowd=False, limit=4))
    assert [sample["labels"].tolist() for sample in samples] == [[], [], [1, 2], [1, 2]]


@pytest.mark.parametrize("collate", ["pad", "list"])
def test_no_instances_is_a_shape_like_any_other(client, host, tmp_path, collate):
    source = sources.Coco(*write_coco(tmp_path), masks=True, keypoints=True)
    name = host(
        Pipeline(source).map(ops.Decode(), ops.RandomHorizontalFlip(1)).batch(1, collate=collate)
    )
    for size in (1, 3):
        empty = next(iter(client.loader(name, batch_size=size))).unbatch()[0]
        shapes = [empty[name].shape for name in ("boxes", "labels", "masks", "keypoints")]
        assert shapes == [(0, 4), (0,), (0, 60, 90), (0, 3, 3)]


def test_masks_travel_packed_and_either_side_may_expand_them(server, host, tmp_path):
    pipeline = Pipeline(sources.Coco(*write_coco(tmp_path), masks=True))
    pipeline = pipeline.map(ops.Decode(), ops.Resize(800), ops.Select(["masks"]))
    name = host(pipeline.batch(4, collate="pad", pad_to_multiple=32, last="pad"))
    batches = list(server.client.loader(name))
    assert (batches[0]["masks"].shape, batches[0]["masks"].dtype) == ((4, 3, 1152, 1216), np.uint8)
    wire = server.get(f"/v1/pipelines/{name}/stream", finish="expand_masks,pad", steps=1).content
    assert len(wire) < batches[0]["masks"].sum() / 7
    for step, batch in enumerate(batches):
        finished = safetensors.numpy.load(
            server.get(f"/v1/pipelines/{name}/batches/{step}").content
        )
        assert np.array_equal(finished["masks"], batch["masks"])


@pytest.mark.parametrize(
    ("change", "counted_as"),
    [
        ({"bbox": [5, 5, 0, 9]}, "degenerate boxes"),
        ({"bbox": [500, 5, 9, 9]}, "degenerate boxes"),
        ({"bbox": []}, "degenerate boxes"),
        ({"bbox": [5, 5, nan, 9]}, "degenerate boxes"),
        ({"bbox": [5, 5, inf, 9]}, "degenerate boxes"),
        ({"segmentation": [[1, 1, 9, 1, 9, -inf]]}, "degenerate masks"),
        ({"keypoints": [nan, 2, 2] * 3}, "degenerate keypoints"),
        ({"keypoints": ["n/a", 2, 2] * 3}, "degenerate keypoints"),
        ({"segmentation": [[1, 2, 3, 4]]}, "degenerate masks"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "degenerate masks"),
        ({"segmentation": {"size": [100, 71], "counts": [5, 5]}}, "degenerate masks"),
        ({"segmentation": {"size": [100, 71], "counts": "o"}}, "degenerate masks"),
        ({"keypoints": [1, 2, 2]}, "degenerate keypoints"),
        ({"ignore": 1}, "marked ignore"),
        ({"image_id": 999}, "not listed"),
    ],
)
def test_a_degenerate_annotation_is_dropped_and_counted(served, tmp_path, change, counted_as):
    files = write_coco(tmp_path, 3, lambda document: document["annotations"][0].update(change))
    samples, description = served(sources.Coco(*files, masks=True, keypoints=True))
    assert [len(sample["masks"]) for sample in samples] == [0, 0, 2]
    ((reason, count),) = description["dropped"].items()
    assert (counted_as in reason, count) == (True, 1)


def test_an_image_that_disagrees_with_its_annotation_is_never_misplaced(served, tmp_path):
    images, annotations = write_coco(tmp_path, 1)
    exif = Image.Exif()
    exif[0x0112] = 6
    write(images / "0.png", encode(picture(60, 90), exif=exif))
    with pytest.raises(
        DataError, match=r"0\.png.*90x60, but is annotated as 60x90.*orientation: ignore"
    ):
        served(sources.Coco(images, annotations), ops.Decode(), ops.CenterCrop(9))
    samples, _ = served(sources.Coco(images, annotations), ops.Decode(orientation="ignore"))
    assert samples[0]["image"].shape == (60, 90, 3)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"file_name": "gone.png"}, r"cannot read .*gone\.png"),
        ({"file_name": "../" * 20 + "etc/passwd"}, "outside the data roots"),
        ({"file_name": "/etc/passwd"}, "outside the data roots"),
        ({"id": 100}, "two images with the id 100"),
        ({"height": "tall"}, r"images\[0\]\.height"),
    ],
)
def test_an_unusable_image_entry_is_named(served, tmp_path, change, says):
    files = write_coco(tmp_path, 2, lambda document: document["images"][0].update(change))
    with pytest.raises((DataError, SpecError), match=says):
        served(sources.Coco(*files))


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "says"),
    [
        ("invalid", "malformed"),
        ("lack_of_images", "missing required field `images`"),
        ("invalid_category_id", "uses category 7"),
        ("captions", "missing required field"),
        ("panoptic", "missing required field"),
    ],
)
def test_mindspores_broken_files_are_refused_by_name(served, file, says):
    folder = reference_data("upstream/mindspore/testCOCO")
    with pytest.raises(DataError, match=f"{file}.json.*{says}"):
        served(sources.Coco(folder / "train", folder / f"annotations/{file}.json"))


@pytest.mark.full
def test_mindspores_files_without_sizes_or_categories_are_read(served):
    folder = reference_data("upstream/mindspore/testCOCO")
    samples, description = served(
        sources.Coco(folder / "train", folder / "annotations/train.json", masks=True), ops.Decode()
    )
    assert all(sample["image"].shape[:2] == tuple(sample["original_size"]) for sample in samples)
    assert description["dropped"] == {"annotations with degenerate masks": 5}
    points = sources.Coco(folder / "train", folder / "annotations/key_point.json", keypoints=True)
    assert [sample["keypoints"].shape for sample in served(points)[0]] == [(1, 17, 3)] * 2
    with pytest.raises(SpecError, match="give its source flip_pairs"):
        served(points, ops.Decode(), ops.RandomHorizontalFlip())


def test_a_lone_pad_value_spares_the_annotations(client, host, tmp_path):
    pipeline = Pipeline(sources.Coco(*write_coco(tmp_path), masks=True)).map(ops.Decode())
    batch = next(iter(client.loader(host(pipeline.batch(4, collate="pad", pad_value=114)))))
    assert (batch["image"][0, -1, -1, 0], batch["masks"].max(), batch["labels"].max()) == (
        114,
        1,
        3,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_pythons_json_writes_reads_as_the_strict_file(tmp_path, encoding):
    images, file = write_coco(tmp_path, 4, lambda d: d["categories"][0].update(name="NaN, é"))
    source = sources.Coco(images, file, masks=True, keypoints=True)
    strict, document = reader_of(source).index.summary, json.loads(file.read_text())
    document["info"] = {"scores": [nan, inf, -inf]}
    document["images"][0].update(height=nan, id=103.0)
    for annotation, unlabelled in zip(document["annotations"], [0, nan] * 3, strict=True):
        annotation.update(area=nan, iscrowd=annotation["iscrowd"] or nan)
        annotation["keypoints"][:3] = nan, nan, unlabelled
    file.write_text(json.dumps(document, ensure_ascii=False), encoding)
    assert reader_of(source).index.summary == strict


def test_json_that_is_cut_short_says_where(tmp_path):
    images, file = write_coco(tmp_path, 1)
    file.write_text('{"info": NaN,\n"images": [')
    with pytest.raises(DataError, match=r"instances\.json is malformed JSON.*line 2"):
        reader_of(sources.Coco(images, file))


def test_lvis_images_are_found_in_the_split_that_their_address_names(tmp_path):
    def as_lvis(document):
        for image in document["images"]:
            split = "train2017" if image["id"] == 103 else "val2017"
            image["coco_url"] = f"http://images.invalid/{split}/{image.pop('file_name')}"
        for annotation in document["annotations"]:
            del annotation["iscrowd"]

    images, file = write_coco(tmp_path, 4, as_lvis)
    pictures = [(images / f"{number}.png").read_bytes() for number in range(4)]
    write(tmp_path / "train2017/3.png", pictures[3])
    write(images.rename(tmp_path / "val2017") / "3.png", b"another picture")
    samples = read_all(sources.Coco(tmp_path, file))
    assert [sample["image"] for sample in samples] == pictures
    assert samples[1]["boxes"].tolist() == [[5, 10, 21, 40]]
    assert len(read_all(sources.Coco(tmp_path / "val2017", file, limit=3))) == 3
    with pytest.raises(SpecError, match=r"cannot read .*train2017/3\.png"):
        reader_of(sources.Coco(tmp_path / "val2017", file))


@pytest.mark.parametrize(
    "options", [{}, {"crowd": False}, {"skip_empty": True}, {"skip_empty": True, "limit": 2}]
)
def test_every_image_annotation_and_file_is_accounted_for(tmp_path, options):
    def spoil(document):
        changes = [{"iscrowd": 1}, {"bbox": [1, 1, -1, 1]}, {}, {"ignore": 1}, {"image_id": 9}]
        for annotation, change in zip(document["annotations"], changes, strict=False):
            annotation.update(change)

    images, file = write_coco(tmp_path, 8, spoil)
    for stray in ("unlisted.png", "notes.txt", ".DS_Store"):
        write(images / stray, b"")
    source, document = sources.Coco(images, file, **options), json.loads(file.read_text())
    samples, about = read_all(source), reader_of(source).index.summary.about

    def left_out(what):
        return sum(n for reason, n in about["left_out"].items() if reason.startswith(what))

    assert len(samples) + left_out("images") == len(document["images"])
    kept = sum(len(sample["boxes"]) for sample in samples)
    assert kept + left_out("annotations") == len(document["annotations"])
    assert left_out("files") == (0 if source.limit else 3)
    assert sum(about["dropped"].values()) == len(about["warnings"]) == 3
