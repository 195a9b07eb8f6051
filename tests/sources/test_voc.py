import numpy as np
import pytest
from PIL import Image

from feedline import DataError, Pipeline, SpecError, ops, sources
from support.annotated import write_voc
from support.data import frozen, reference_data, write
from support.scans import read_all, reader_of


@pytest.fixture
def served(client, host):
    def read(source, *chain):
        name = host(Pipeline(source).map(*chain).batch(99, collate="list"))
        return next(iter(client.loader(name))), client.describe(name)

    return read


def test_boxes_are_on_pixel_edges_and_masks_keep_their_indices(served, tmp_path):
    mask = write_voc(
        tmp_path, "a", [("dog", 1, 1, 40, 30), ("cat", 5, 6, 5, 6), ("cat", 9, 9, 8, 12)]
    )
    batch, description = served(sources.Voc(tmp_path, masks=True), ops.Decode())
    assert frozen(batch["boxes"]) == [frozen(np.float32([[0, 0, 40, 30], [4, 5, 5, 6]]))]
    assert (batch["labels"][0].tolist(), batch["image_id"]) == ([12, 8], ["a"])
    assert frozen(batch["mask"]) == [frozen(mask)]
    assert description["dropped"] == {"annotations with degenerate boxes": 1}


def test_semantic_masks_are_padded_with_the_ignored_class(client, host, tmp_path):
    write_voc(tmp_path, "a", [])
    pipeline = Pipeline(sources.Voc(tmp_path, masks=True)).map(ops.Decode(), ops.Pad([2, 0, 0, 0]))
    (batch,) = client.loader(host(pipeline.batch(1, collate="pad", pad_to_multiple=32)))
    assert batch["mask"].shape == batch["image"].shape[:3] == (1, 32, 64)
    assert batch["mask"][0, 0, [1, 2, 41, 42]].tolist() == [255, 7, 0, 255]


def test_all_image_sets_of_a_folder_share_their_labels(served, tmp_path):
    for stem, name in [("1", "zebra"), ("my photo", "ant"), ("3", "zebra")]:
        write_voc(tmp_path, stem, [(name, 1, 1, 5, 5)])
    write_voc(tmp_path, "4", [])
    write(tmp_path / "ImageSets/Main/val.txt", "\ufeff3\r\n\r\n4\r\n1  -1\r\n")
    batch, description = served(sources.Voc(tmp_path, "val", skip_empty=True))
    assert (batch["image_id"], description["classes"]) == (["3", "1"], {"ant": 1, "zebra": 2})
    with pytest.raises(SpecError, match="class 'ant', which classes lacks"):
        served(sources.Voc(tmp_path, classes=["zebra"]))


@pytest.mark.full
def test_real_voc_files(served):
    folder = reference_data("formats/voc/real")
    batch, _ = served(sources.Voc(folder), ops.Decode())
    np.testing.assert_allclose(batch["boxes"][1], [[129, 44.7, 375, 470]], rtol=1e-6)
    batch, description = served(sources.Voc(folder, masks=True), ops.Decode())
    assert np.array_equal(batch["mask"], [Image.open(folder / "SegmentationClass/2007_000063.png")])
    assert np.unique(batch["mask"]).tolist() == [0, 9, 12, 255]
    assert description["dropped"] == {"images with no mask": 1}


@pytest.mark.full
def test_parts_rgb_masks_and_images_without_xml(served):
    folder = reference_data("formats/voc/synthetic")
    batch, description = served(sources.Voc(folder), ops.Decode())
    assert [labels.tolist() for labels in batch["labels"]] == [[8, 15]]
    assert description["dropped"] == {"images with no annotation file": 1}
    batch, _ = served(sources.Voc(folder, "train", masks=True), ops.Decode())
    colours = np.asarray(Image.open(folder / "SegmentationClass/2007_000001.png").convert("RGB"))
    known = {(0, 0, 0): 0, (128, 0, 0): 1, (0, 128, 0): 2, (128, 128, 0): 3}
    assert batch["mask"][0].tolist() == [
        [known[tuple(pixel)] for pixel in row] for row in colours.tolist()
    ]


@pytest.mark.full
def test_mindspores_broken_files(served):
    folder = reference_data("upstream/mindspore/testVOC2012")
    with pytest.raises(DataError, match=r"invalidxml.*(not valid XML|no image)"):
        served(sources.Voc(folder, "invalidxml"))
    with pytest.raises(DataError, match="lists 4176, which has no image"):
        served(sources.Voc(folder, "xmlnotexist"))
    with pytest.raises(DataError, match="but is annotated as"):
        served(sources.Voc(folder, "train"), ops.Decode())


def test_broken_xml_is_named(served, tmp_path):
    write_voc(tmp_path, "a", [("dog", "1,5", 1, 9, 9)])
    with pytest.raises(DataError, match=r"a\.xml has a size or box that is no number.*1,5"):
        served(sources.Voc(tmp_path))
    write(tmp_path / "Annotations/a.xml", "<annotation>")
    with pytest.raises(DataError, match=r"a\.xml is not valid XML.*line 1"):
        served(sources.Voc(tmp_path))


def declared_as(folder, name, declared, encoding):
    write_voc(folder, "a", [(name, 3, 3, 6, 6)])
    file = folder / "Annotations/a.xml"
    declaration = f"<?xml version='1.0' encoding='{declared}'?>\n" if declared else ""
    file.write_bytes((declaration + file.read_text("utf-8")).encode(encoding))
    return sources.Voc(folder)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *(("犬", each) for each in ("GB2312", "gbk", "Big5", "Shift_JIS", "utf8", "UTF-16")),
        ("고양이", "EUC-KR"),
        ("кошка", "windows-1251"),
        ("chèvre", "ISO-8859-1"),
    ],
)
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, name, encoding):
    source = declared_as(tmp_path, name, encoding, encoding)
    assert reader_of(source).index.summary.about["classes"] == {name: 1}
    assert read_all(source)[0]["boxes"].tolist() == [[2, 2, 6, 6]]


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [(None, "gbk"), ("UTF-8", "gbk"), ("GB2312", "utf-8-sig"), ("klingon", "utf-8")],
)
def test_xml_in_another_encoding_than_it_declares_is_named(tmp_path, declared, encoding):
    with pytest.raises(DataError, match=r"a\.xml is not valid XML"):
        reader_of(declared_as(tmp_path, "山羊", declared, encoding))


@pytest.mark.parametrize(
    ("name", "says"), [("Chèvre", "spelt alike"), ("che\u0300vre", "spelt alike"), ("", "no name")]
)
def test_a_class_that_may_be_a_slip_is_warned_of(tmp_path, name, says):
    write_voc(tmp_path, "a", [("chèvre", 1, 1, 5, 5), (name, 1, 1, 5, 5)])
    about = reader_of(sources.Voc(tmp_path)).index.summary.about
    assert (len(about["classes"]), [says in each for each in about["warnings"]]) == (2, [True])


@pytest.mark.parametrize(
    ("changes", "kept", "says"),
    [
        ({"<annotation>": "<annotation xmlns='urn:a'>"}, 0, "1 annotations that are not where"),
        ({"<object>": "<all><object>", "</object>": "</object></all>"}, 0, "1 annotations that"),
        ({"</object>": "<bndbox/></object>"}, 1, "1 annotations that are not where"),
        ({"annotation>": "doc>", "object>": "item>", "bndbox>": "box>"}, 0, "root is <doc>"),
    ],
)
def test_boxes_in_another_tools_xml_do_not_vanish_unremarked(tmp_path, changes, kept, says):
    write_voc(tmp_path, "a", [])
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    text = f"<annotation><object><name>dog</name>{box}</object></annotation>"
    for old, new in changes.items():
        text = text.replace(old, new)
    write(tmp_path / "Annotations/a.xml", text)
    assert len(read_all(source := sources.Voc(tmp_path))[0]["boxes"]) == kept
    assert says in " ".join(reader_of(source).index.summary.about["warnings"])


def test_an_image_set_that_is_numbered_unlike_the_rest_is_warned_of(tmp_path):
    write_voc(tmp_path, "1", [("dog", 1, 1, 5, 5)])
    write_voc(tmp_path, "2", [("cat", 1, 1, 5, 5)])
    write(tmp_path / "ImageSets/Main/val.txt", "1")
    assert "warnings" not in reader_of(sources.Voc(tmp_path, "val")).index.summary.about
    write_voc(tmp_path, "3", [("zebra", 1, 1, 5, 5)])
    (warning,) = reader_of(sources.Voc(tmp_path, "val")).index.summary.about["warnings"]
    assert "'zebra'" in warning


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"image_set": "Main/val"}, {"skip_empty": True}, {"limit": 1}]
)
def test_every_file_and_object_is_accounted_for(tmp_path, masks, options):
    good, inside_out = ("dog", 1, 1, 5, 5), ("dog", 9, 1, 5, 5)
    for stem, objects in {"a": [good, inside_out], "b": [], "c": [good], "d": [good] * 2}.items():
        write_voc(tmp_path, stem, objects)
    strays = ["JPEGImages/a.bmp", "JPEGImages/bare.jpg", "JPEGImages/notes.txt"]
    for name in [*strays, "JPEGImages/.DS_Store", "Annotations/lost.xml", "Annotations/a.xml~"]:
        write(tmp_path / name, "<annotation/>")
    write(tmp_path / "SegmentationClass/lost.png", b"")
    write(tmp_path / "ImageSets/Main/val.txt", "a\nb\n")
    source = sources.Voc(tmp_path, masks=masks, **options)
    samples, counts = read_all(source), reader_of(source).index.summary.about["left_out"]
    folders = ["JPEGImages", "Annotations", "SegmentationClass"][: 2 + masks]
    files = [file for folder in folders for file in (tmp_path / folder).iterdir()]
    objects = sum(n for reason, n in counts.items() if reason.startswith("annotations "))
    assert len(samples) * len(folders) + sum(counts.values()) - objects == len(files)
    kept = sum(len(sample["boxes"]) for sample in samples)
    assert kept + objects == (2 if source.image_set else 5)
