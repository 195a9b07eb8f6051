"""Image, boxes, masks and keypoints move together."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline import Pipeline, SpecError, ops, sources
from feedline_service.media.images import warp
from support.annotated import colour_of
from support.data import frozen, picture
from support.scenes import painted, run_scene
from support.tiers import examples, library

NEAREST = {"interpolation": "nearest"}
FLIPS = [ops.RandomHorizontalFlip(1), ops.RandomVerticalFlip(1)]
UPRIGHT = [
    *FLIPS,
    ops.Resize(100, **NEAREST),
    ops.Resize([110, 85], **NEAREST),
    ops.Resize([77, 101], antialias=False, **NEAREST),
    ops.CenterCrop([70, 130]),
    ops.RandomCrop(80, padding=6, pad_if_needed=True),
    ops.RandomResizedCrop(100, scale=(0.4, 1), **NEAREST),
    ops.Pad([1, 2, 3, 4]),
    ops.RandomShortestSize([80, 120], 140, **NEAREST),
    ops.ScaleJitter(128, (0.8, 1.3), **NEAREST),
    ops.RandomIoUCrop(min_scale=0.6),
    ops.RandomApply([ops.CenterCrop(75)]),
]
WARPS = [
    ops.RandomAffine(40, (0.2, 0.2), (0.8, 1.2), (-10, 10, -10, 10)),
    ops.RandomRotation(180),
    ops.RandomRotation(180, expand=True),
    ops.RandomPerspective(0.3, 1, **NEAREST),
]


def grown(mask, pixels):
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


@examples(400)
@given(
    chain=st.lists(st.sampled_from(UPRIGHT + WARPS), min_size=1, max_size=4),
    seed=st.integers(0, 999),
)
def test_everything_stays_on_its_own_colour(chain, seed):
    result = run_scene(chain, seed)
    image, labels = result["image"], result["labels"].tolist()
    assert len(labels) == len(result["boxes"]) == len(result["masks"]) == len(result["keypoints"])
    mirrored = sum(op in FLIPS for op in chain) % 2
    upright = not any(op in WARPS for op in chain)
    for label in range(1, 5):
        colour = image[..., 0] == colour_of(label)
        assert np.array_equal(result["mask"] == label, colour)
        if label not in labels:
            by_centre = any(isinstance(op, ops.RandomIoUCrop) for op in chain)
            assert (
                by_centre
                or not cv2.erode(colour.astype(np.uint8), np.ones((3, 3)), borderValue=0).any()
            )
            continue
        row = labels.index(label)
        # A warp may round a pixel of the outline either way.
        assert (result["masks"][row] != colour).sum() <= (0 if upright else 6)
        if colour.any():
            y, x = np.nonzero(colour)
            spare = (result["boxes"][row] - [x.min(), y.min(), x.max() + 1, y.max() + 1]) * [
                -1,
                -1,
                1,
                1,
            ]
            assert spare.min() > -2.5
            assert not upright or spare.max() < 2.5
        assert not result["keypoints"][row, 0].any()
        for point, (x, y, flag) in enumerate(result["keypoints"][row, 1:]):
            if flag:
                was_left = point == mirrored
                assert flag == (2 if was_left else 1)
                half = colour & ((image[..., 1] == 255) == was_left)
                assert grown(half, 2)[min(int(y), len(image) - 1), min(int(x), image.shape[1] - 1)]


@examples(100)
@given(st.tuples(st.integers(1, 300), st.integers(1, 300)), st.booleans())
def test_nearest_takes_the_same_pixels_from_an_image_and_its_masks(size, antialias):
    plane = picture(90, 120)[..., 0]
    chain = [ops.Resize(size, antialias=antialias, **NEAREST)]
    sample = {"image": plane, "mask": plane, "masks": plane[None]}
    result = feedline.apply(chain, sample, fields={n: {"role": n} for n in ("mask", "masks")})
    assert frozen(result["image"][..., 0]) == frozen(result["mask"]) == frozen(result["masks"][0])
    if not antialias:
        assert frozen(result["mask"]) == frozen(cv2.resize(plane, size[::-1], interpolation=0))


def test_an_instance_that_is_cropped_away_takes_all_its_fields_along():
    result = run_scene([ops.CenterCrop([40, 20])])
    assert (result["labels"].tolist(), result["boxes"].tolist()) == ([2], [[0, 0, 20, 35]])
    assert result["keypoints"].tolist() == [[[0, 0, 0], [2, 15, 2], [18, 15, 1]]]
    assert run_scene([ops.CenterCrop(10)])["keypoints"].tolist() == [[[0, 0, 0]] * 3]
    nothing = run_scene([ops.CropMirrorNormalize(9, (0, 1), mirror=1), ops.Resize(5)])
    assert [nothing[name].shape for name in ("boxes", "labels", "masks")] == [
        (0, 4),
        (0,),
        (0, 5, 5),
    ]


def test_the_iou_crop_keeps_only_instances_whose_centre_it_holds():
    crop = ops.RandomIoUCrop(sampler_options=[0.3])
    for seed in range(40):
        result = run_scene([crop], seed)
        sides = result["boxes"][:, 2:] - result["boxes"][:, :2]
        whole = np.diff(painted()["boxes"][result["labels"] - 1].reshape(-1, 2, 2), axis=1)[:, 0]
        assert (sides > whole / 2).all()
        shared, area = sides.prod(axis=1), np.prod(result["image"].shape[:2])
        assert (shared / (area + whole.prod(axis=1) - shared)).max() >= 0.3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["xywh"], [44, 20, 32, 40]),
        (["cxcywh", True], [60 / 120, 40 / 90, 32 / 120, 40 / 90]),
        (["yxyx"], [20, 44, 60, 76]),
        (["xyxy_inclusive"], [44, 20, 75, 59]),
    ],
)
def test_boxes_convert_once_geometry_is_done(settings, expected):
    convert = ops.ConvertBoxes(*settings)
    np.testing.assert_allclose(
        run_scene([ops.ToTensor(), convert])["boxes"][1], expected, rtol=1e-6
    )
    with pytest.raises(SpecError, match="put convert_boxes last"):
        run_scene([convert, ops.Resize(9)])


def test_annotations_follow_a_renamed_image_and_a_users_op():
    chain = [ops.Rename({"image": "x"}), ops.Function(lambda masks: masks * 9, field="masks")]
    result = run_scene([*chain, ops.RandomHorizontalFlip(1, field="x")])
    assert frozen(result["masks"]) == frozen(painted()["masks"][:, :, ::-1] * 9)


@pytest.mark.full
def test_a_users_dataset_may_declare_its_annotations():
    item = (picture(10, 20), [[2, 3, 6, 9], [15, 0, 20, 4]], ["near", "far"])
    fields = {"image": {}, "boxes": {"role": "boxes"}, "names": {"role": "instances"}}
    pipeline = Pipeline(sources.Dataset([item], fields=fields))
    with feedline.local(
        pipeline.map(ops.CropMirrorNormalize(10, (0, 0), mirror=1)), workers=1
    ) as loader:
        (batch,) = loader
    assert (batch["boxes"].tolist(), batch["names"]) == ([[[4, 3, 8, 9]]], [["near"]])


@pytest.mark.full
class TestAgainstTorchvision:
    """Boxes within 0.001 pixels, masks within 1% of pixels, images within 1.5 levels on average."""

    @pytest.fixture
    def compare(self):
        v2 = library("torchvision.transforms.v2")
        import torch
        from torchvision import tv_tensors

        def compare(op, theirs):
            sample = painted() | {"image": picture(90, 120) // 8 + 100}
            ours = run_scene([op], image=sample["image"])
            wrapped = [
                tv_tensors.Image(torch.from_numpy(sample["image"]).permute(2, 0, 1)),
                tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=(90, 120)),
                tv_tensors.Mask(sample["masks"]),
            ]
            image, boxes, masks = (each.numpy() for each in theirs(v2)(*wrapped))
            kept = ours["labels"] - 1
            assert np.abs(ours["image"] - image.transpose(1, 2, 0).astype(int)).mean() < 1.5
            np.testing.assert_allclose(ours["boxes"], boxes[kept], atol=1e-3)
            assert (ours["masks"] != masks[kept]).mean() < 0.01
            assert np.delete(masks, kept, axis=0).sum() < 40

        return compare

    @pytest.mark.parametrize(
        ("op", "theirs"),
        [
            (ops.Resize(200, max_size=230), lambda v2: v2.Resize(200, max_size=230)),
            (ops.CenterCrop([51, 130]), lambda v2: v2.CenterCrop([51, 130])),
            (ops.Pad([1, 2, 3, 4]), lambda v2: v2.Pad([1, 2, 3, 4])),
            (FLIPS[0], lambda v2: v2.RandomHorizontalFlip(1)),
            (FLIPS[1], lambda v2: v2.RandomVerticalFlip(1)),
            (ops.RandomShortestSize(180, 200), lambda v2: v2.RandomShortestSize(180, 200)),
            (ops.ScaleJitter(256, (0.7, 0.7)), lambda v2: v2.ScaleJitter((256, 256), (0.7, 0.7))),
            (ops.RandomRotation((25, 25)), lambda v2: v2.RandomRotation((25, 25))),
            (
                ops.RandomRotation((90, 90), expand=True),
                lambda v2: v2.RandomRotation((90, 90), expand=True),
            ),
            (
                ops.RandomAffine((15, 15), scale=(0.8, 0.8), shear=(9, 9, -6, -6)),
                lambda v2: v2.RandomAffine((15, 15), scale=(0.8, 0.8), shear=(9, 9, -6, -6)),
            ),
        ],
        ids=lambda value: getattr(value, "_name", ""),
    )
    def test_at_fixed_parameters(self, compare, op, theirs):
        compare(op, theirs)

    @pytest.mark.parametrize("size", [37, 64, 224])
    def test_a_mask_with_an_edge_everywhere_is_resized_by_nearest_exact(self, size):
        v2, mask = library("torchvision.transforms.v2"), picture(90, 120)[..., 0]
        ours = run_scene([ops.Resize(size)], mask=mask)["mask"]
        theirs = v2.Resize(size, v2.InterpolationMode.NEAREST_EXACT)(v2.functional.to_image(mask))
        assert (ours != theirs[0].numpy()).mean() < 0.01

    def test_perspective_at_the_corners_that_it_drew(self, compare, monkeypatch):
        drawn, solve = [], warp.cv2.getPerspectiveTransform
        monkeypatch.setattr(
            warp.cv2,
            "getPerspectiveTransform",
            lambda *corners: drawn.append(corners) or solve(*corners),
        )

        def theirs(v2):
            corners = [each.astype(int).tolist() for each in drawn[0]]
            return lambda *inputs: [v2.functional.perspective(each, *corners) for each in inputs]

        compare(ops.RandomPerspective(0.5, 1), theirs)


def test_annotations_are_never_left_behind_unremarked():
    sample = {"image": picture(10, 20), "boxes": [[2, 3, 6, 9]]}
    with pytest.warns(UserWarning, match="'boxes' does not move"):
        feedline.apply(FLIPS[:1], sample)
    moved = feedline.apply(FLIPS[:1], sample, fields={"boxes": {"role": "boxes"}})
    assert moved["boxes"].tolist() == [[14, 3, 18, 9]]
    with pytest.raises(SpecError, match="changed the size of 'image', but not"):
        run_scene([ops.Function(lambda image: image[::2, ::2])])


@pytest.mark.parametrize(
    "op", [ops.Pad(1, 300), ops.RandomRotation(9, fill=-1), ops.RandomErasing(value=300)]
)
def test_a_fill_that_does_not_fit_is_refused(op):
    with pytest.raises(SpecError, match="uint8, which cannot hold"):
        run_scene([op])
