"""A mask that comes as a file, or as a Pillow image, keeps its numbers and follows its image."""

import cv2
import numpy as np
import pytest
from PIL import Image

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from support.data import encode, picture, write
from support.tiffs import tiff

CLASSES = (np.indices((12, 20)) // 3).sum(axis=0).astype(np.uint8)
ROLE = {"mask": {"role": "mask"}}
DECODES = [ops.Decode(), ops.Decode(field="mask")]
FLIP = ops.RandomHorizontalFlip(1)


def with_palette(indices):
    image = Image.fromarray(indices)
    image.putpalette(picture(16, 16).tobytes())
    return image


def applied(chain, mask):
    sample = {"image": encode(picture(12, 20)), "mask": mask}
    return feedline.apply(chain, sample, fields=ROLE)["mask"]


WIDE = CLASSES * np.uint16(5000)
FILES = {
    "grey": (encode(CLASSES, "PNG"), CLASSES),
    "palette": (encode(with_palette(CLASSES), "PNG", transparency=0), CLASSES),
    "palette of 4 bits": (encode(with_palette(CLASSES), "PNG", bits=4), CLASSES),
    "palette in a GIF": (encode(with_palette(CLASSES), "GIF", optimize=False), CLASSES),
    "alpha": (encode(Image.fromarray(CLASSES).convert("LA"), "PNG"), CLASSES),
    "1 bit": (encode(CLASSES > 3, "PNG"), np.uint8(CLASSES > 3)),
    "16 bits": (encode(WIDE, "PNG"), WIDE),
    "16 bits, big-endian": (encode(WIDE.astype(">u2"), "TIFF"), WIDE),
    "32 bits": (encode(np.int32(WIDE) * 301 - 1, "TIFF"), np.int32(WIDE) * 301 - 1),
    "floats": (encode(np.float32(CLASSES / 7), "TIFF"), np.float32(CLASSES / 7)),
    "signed bytes": (tiff(np.int8(CLASSES) - 1), np.int8(CLASSES) - 1),
    "signed, 16 bits": (tiff(np.int16(CLASSES) - 1), np.int16(CLASSES) - 1),
    "unsigned, 32 bits": (tiff(np.uint32(CLASSES) << 28), np.uint32(CLASSES) << 28),
    "0 as white": (tiff(CLASSES, white_is_zero=True), CLASSES),
    "0 as white, 1 bit": (tiff(CLASSES > 3, white_is_zero=True), np.uint8(CLASSES > 3)),
    "PGM up to 20": (b"P5\n# 7 classes\n20 12\n20\n" + CLASSES.tobytes(), CLASSES),
    "PGM up to 50,000": (b"P5 20 12 50000\n" + WIDE.astype(">u2").tobytes(), WIDE),
}


@pytest.mark.parametrize("mode", ["rgb", "gray"])
@pytest.mark.parametrize(("file", "values"), FILES.values(), ids=FILES)
def test_a_decoded_mask_keeps_its_numbers_and_moves_with_its_image(file, values, mode):
    chain = [ops.Decode(mode, field="mask"), ops.Decode(), ops.Resize([24, 40]), FLIP]
    expected = values.repeat(2, axis=0).repeat(2, axis=1)[:, ::-1]
    np.testing.assert_array_equal(applied(chain, file), expected, strict=True)
    turned = applied([*chain, ops.RandomRotation((180, 180))], file)
    np.testing.assert_array_equal(turned, np.rot90(expected, 2), strict=True)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (cv2.imencode(".png", np.dstack([WIDE] * 3))[1].tobytes(), "16 bits would be cut to 8"),
        (tiff(np.dstack([WIDE] * 3)), "16 bits would be cut to 8"),
        (tiff(CLASSES.astype(">i4"), compressed=True), "big-endian"),
    ],
    ids=["PNG", "TIFF", "big-endian"],
)
def test_a_mask_whose_numbers_would_be_lost_is_bad(file, words):
    with pytest.raises(DataError, match=words):
        applied([ops.Decode("gray", field="mask")], file)


@pytest.mark.parametrize("op", [ops.Pad(1), ops.RandomRotation((45, 45))])
@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_a_mask_too_narrow_for_the_ignored_class_is_not_padded_with_another(op, dtype):
    mask = (CLASSES > 3).astype(dtype)
    np.testing.assert_array_equal(applied([ops.Decode(), FLIP], mask), mask[:, ::-1], strict=True)
    with pytest.raises(DataError, match="cannot hold; cast it to int16"):
        applied([ops.Decode(), op], mask)
    assert applied([ops.Decode(), ops.Cast("int16", field="mask"), op], mask)[0, 0] == 255


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_mask_turns_as_a_picture_in_the_same_file_does(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    for metadata in ({"exif": exif}, {"xmp": b'<a tiff:Orientation="6"/>'}):
        file = encode(CLASSES * 30, format, **metadata)
        image = feedline.apply([ops.Decode("gray")], file)
        np.testing.assert_allclose(applied(DECODES, file), image[..., 0], atol=1)


def test_a_warp_does_not_round_a_masks_numbers():
    with pytest.raises(DataError, match="cannot keep whole numbers"):
        applied([ops.Decode(), ops.RandomRotation(9)], np.int64(CLASSES) + 2**24)


def test_a_mask_of_three_channels_is_made_grey_or_left_to_a_users_op():
    file = encode(np.dstack([CLASSES] * 3), "PNG")
    red = ops.Function(lambda mask: mask[..., 0], field="mask")
    for chain in ([ops.Decode(), ops.Decode("gray", field="mask")], [*DECODES, red]):
        np.testing.assert_array_equal(applied([*chain, FLIP], file), CLASSES[:, ::-1])
    with pytest.raises(DataError, match=r"'mask' has shape \[12, 20, 3\].*mode: gray"):
        applied([*DECODES, FLIP], file)


def test_a_mask_that_is_still_a_file_cannot_be_left_behind():
    with pytest.raises(SpecError, match="put decode with field: mask before"):
        applied([ops.Decode(), FLIP], FILES["grey"][0])


def test_another_role_is_not_lost_unremarked():
    with pytest.warns(UserWarning, match="'m' loses its role in decode"):
        feedline.apply(
            [ops.Decode(field="m")], {"m": FILES["grey"][0]}, fields={"m": {"role": "masks"}}
        )


@pytest.fixture
def table(tmp_path):
    write(tmp_path / "i.jpg", encode(picture(12, 20)))
    for name in ("grey", "16 bits"):
        write(tmp_path / f"{name}.png", FILES[name][0])
    path = write(tmp_path / "a.csv", "image,mask\ni.jpg,grey.png\ni.jpg,16 bits.png\n")
    fields = {"image": "image", "mask": {"dtype": "bytes", "role": "mask"}}
    return Pipeline(sources.Csv(path, fields=fields))


def test_masks_of_two_depths_are_served_cached_and_previewed(server, host, table):
    name = host(table.map(*DECODES, FLIP, ops.Cast("int64", field="mask")).cache().batch(2))
    loader = server.client.loader(name)
    for _ in range(2):
        (batch,) = loader
        np.testing.assert_array_equal(batch["mask"], np.int64([CLASSES, WIDE])[..., ::-1])
    assert server.get(f"/v1/pipelines/{name}/preview.png").status_code == 200


def test_a_decoded_mask_is_padded_with_the_ignored_class(client, host, table):
    (batch, _) = client.loader(
        host(table.map(*DECODES).batch(1, collate="pad", pad_to_multiple=32))
    )
    expected = np.pad(CLASSES, ((0, 20), (0, 12)), constant_values=255)
    np.testing.assert_array_equal(batch["mask"][0], expected, strict=True)


def test_a_chain_that_moves_the_mask_by_itself_still_runs_with_a_warning(server, host, table):
    own = [ops.Decode("gray", field="mask"), ops.RandomHorizontalFlip(1, field="mask")]
    name = host(table.map(ops.Decode(), own[0], FLIP, own[1]).batch(2))
    assert "makes a plain picture of 'mask'" in server.client.describe(name)["warnings"][0]
    (batch,) = server.client.loader(name)
    np.testing.assert_array_equal(batch["mask"][0], CLASSES[:, ::-1, None])
    assert server.get(f"/v1/pipelines/{name}/trace").status_code == 200


@pytest.mark.full
def test_pillow_masks_from_a_dataset_keep_their_numbers():
    item = (Image.fromarray(picture(12, 20)), with_palette(CLASSES), Image.fromarray(WIDE))
    item += (with_palette(CLASSES),)
    fields = {"image": {}, **ROLE, "wide": {"role": "mask"}, "gif": {}}
    pipeline = Pipeline(sources.Dataset([item], fields=fields)).map(
        FLIP, ops.Resize(6, field="gif")
    )
    with pytest.warns(UserWarning, match="'gif' holds a palette's"):
        loader = feedline.local(pipeline, workers=1)
    with loader:
        (batch,) = loader
    np.testing.assert_array_equal(batch["mask"][0], CLASSES[:, ::-1], strict=True)
    np.testing.assert_array_equal(batch["wide"][0], WIDE[:, ::-1], strict=True)


def test_a_palettes_indices_are_not_taken_for_a_picture_unremarked():
    with pytest.warns(UserWarning, match="'image' holds a palette's indices, which resize"):
        feedline.apply([ops.Resize(6)], with_palette(CLASSES))
