"""Other libraries' transforms, held to what they give when a Dataset calls them."""

import warnings
from functools import partial

import numpy as np
import pytest
from PIL import Image

import feedline
from feedline import Pipeline, SpecError, ops, sources

pytestmark = pytest.mark.full
torch = pytest.importorskip("torch")
A = pytest.importorskip("albumentations")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")
v1 = pytest.importorskip("torchvision.transforms")
v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")

PHOTO = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
ROLES = {
    "boxes": {"role": "boxes"},
    "labels": {"role": "instances"},
    "names": {"role": "instances"},
    "masks": {"role": "masks"},
    "mask": {"role": "mask"},
    "keypoints": {"role": "keypoints", "flip_pairs": []},
}


def annotated(boxes=((2, 4, 10, 12), (40, 10, 56, 30), (30, 20, 50, 36))):
    masks = np.zeros((len(boxes), 40, 60), np.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
        mask[y1:y2, x1:x2] = 1
    points = [[[x1 + 2, y1 + 1, 2], [0, 0, 0]] for x1, y1, _, _ in boxes]
    return {
        "image": PHOTO,
        "boxes": np.float32(boxes).reshape(-1, 4),
        "labels": np.arange(len(boxes)) + 7,
        "names": [f"thing {n}" for n in range(len(boxes))],
        "masks": masks,
        "mask": PHOTO[..., 0] // 16,
        "keypoints": np.float32(points).reshape(-1, 2, 3),
    }


def applied(transforms, sample):
    return feedline.apply(transforms, sample, fields={n: ROLES[n] for n in sample if n in ROLES})


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.RandomResizedCrop(16), v1.ColorJitter(0.4), v1.ToTensor()]),
        v2.Compose([v2.RandomResizedCrop(16), v2.RandAugment(), *FLOATS]),
        v2.Compose([v2.RandomApply([v2.RandomRotation(30)], 1), v2.Grayscale()]),
        torch.nn.Sequential(v2.RandomCrop(9), v2.RandomInvert(1)),
        partial(v2.functional.resize, size=[8, 8]),
        timm.data.create_transform(32, is_training=True, auto_augment="rand-m9", re_prob=1),
        timm.data.create_transform(32),
    ],
    ids=["v1", "v2", "nested", "sequential", "functional", "timm", "timm for validation"],
)
def test_a_transform_gives_what_it_does_on_a_pillow_image(transform):
    for seed in range(3):
        expected = feedline.apply([lambda x: transform(Image.fromarray(x))], PHOTO, seed=seed)
        assert expected.shape != PHOTO.shape or (expected != PHOTO).any()
        np.testing.assert_array_equal(feedline.apply([transform], PHOTO, seed=seed), expected)


@pytest.mark.parametrize(
    "first", [v1.ToPILImage(), v1.ToTensor(), v2.ToImage(), v1.Lambda(np.sqrt)]
)
def test_a_chain_that_takes_arrays_gets_arrays(first):
    chain = v1.Compose([first, v1.Lambda(np.asarray)])
    np.testing.assert_array_equal(feedline.apply([chain], PHOTO), chain(PHOTO))


@pytest.mark.parametrize("last", [FLOATS[1], v1.ConvertImageDtype(torch.float32)])
def test_a_chain_that_is_written_for_tensors_gets_one(last):
    chain = v2.Compose([v2.Resize(20), last])
    expected = chain(torch.from_numpy(PHOTO).permute(2, 0, 1))
    np.testing.assert_array_equal(feedline.apply([chain], PHOTO), expected)


def test_our_flip_is_horizontal_after_a_preset_or_a_chain_that_turns_the_axes_back():
    models, flip = pytest.importorskip("torchvision.models"), ops.RandomHorizontalFlip(1)
    for weights in (
        models.detection.SSD300_VGG16_Weights,
        models.segmentation.FCN_ResNet50_Weights,
    ):
        expected = (preset := weights.DEFAULT.transforms())(Image.fromarray(PHOTO)).flip(-1)
        np.testing.assert_array_equal(feedline.apply([preset, flip], PHOTO), expected)
    back = v1.Compose([v1.ToTensor(), lambda image: image.permute(1, 2, 0)])
    np.testing.assert_array_equal(feedline.apply([back, flip], PHOTO), back(PHOTO).flip(1))


@pytest.mark.parametrize("before", [[], [v2.RandomHorizontalFlip()]])
def test_a_label_among_the_inputs_is_not_taken_for_an_image(before):
    op = ops.Function(v2.Compose([*before, *FLOATS]), inputs=["image", "label"])
    assert feedline.apply([op], {"image": PHOTO, "label": 3})["label"].tolist() == 3


def test_transforms_given_one_by_one_give_what_their_compose_does():
    steps = [v2.Resize(20), *FLOATS, v2.RandomHorizontalFlip(1), v2.Normalize([0.5], [0.2])]
    expected = v2.Compose(steps)(Image.fromarray(PHOTO))
    np.testing.assert_array_equal(feedline.apply(steps, PHOTO), expected)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_our_flip_is_horizontal_after_any_change_of_layout(channels):
    image, flip = np.dstack([PHOTO, PHOTO])[..., :channels], ops.RandomHorizontalFlip(1)
    flipped = image[:, ::-1]
    for to_chw in (v2.ToImage(), A.ToTensorV2(), ops.Function(abs, input_type="tensor")):
        result = feedline.apply([to_chw, flip], image)
        np.testing.assert_array_equal(result, flipped.transpose(2, 0, 1))
    back = feedline.apply([ops.HwcToChw(), v2.ToPILImage(), flip], image)
    np.testing.assert_array_equal(back, flipped)


def test_a_processor_is_not_misled_by_a_picture_three_pixels_high():
    processor = transformers.ViTImageProcessor(size={"height": 8, "width": 8})
    picture = Image.fromarray(PHOTO[:3])
    result = feedline.apply([ops.Function(processor, outputs="pixel_values")], {"image": picture})
    np.testing.assert_array_equal(result["pixel_values"], processor(picture)["pixel_values"])


def test_input_type_says_how_any_function_gets_its_values():
    seen = []

    def note(*values):
        seen.append([(type(each), tuple(getattr(each, "shape", ()))) for each in values])
        return values

    for kind in ("numpy", "pil", "tensor"):
        op = ops.Function(note, inputs=["image", "boxes", "mask", "labels"], input_type=kind)
        applied([op], annotated())
    typed = [(tv_tensors.BoundingBoxes, (3, 4)), (tv_tensors.Mask, (40, 60)), (torch.Tensor, (3,))]
    assert seen == [
        [(np.ndarray, shape) for shape in [(40, 60, 3), (3, 4), (40, 60), (3,)]],
        [(Image.Image, ()), *typed],
        [(tv_tensors.Image, (3, 40, 60)), *typed],
    ]
    with pytest.raises(SpecError, match=r"Pillow cannot hold 'image'.*float64.*input_type"):
        feedline.apply([ops.Function(note, input_type="pil")], PHOTO / 255)


def test_a_marked_transform_is_known_too():
    flip = feedline.op(v2.Compose([v2.RandomHorizontalFlip(1)]), name="flip_by_torchvision")
    np.testing.assert_array_equal(feedline.apply([flip()], PHOTO), PHOTO[:, ::-1])


def crop_in_v2(*before):
    return v2.Compose([*before, v2.CenterCrop((40, 30)), v2.SanitizeBoundingBoxes()])


def crop_in_albumentations(format, **labels):
    points = A.KeypointParams("xy", remove_invisible=False)
    return A.Compose([A.Crop(15, 0, 45, 40)], A.BboxParams(format, **labels), points)


CROPS = {
    "v2": crop_in_v2(),
    "v2 on tensors": crop_in_v2(v2.ToImage()),
    "pascal_voc": crop_in_albumentations("pascal_voc"),
    "coco": crop_in_albumentations("coco", label_fields=["category_ids"]),
    "yolo": crop_in_albumentations("yolo", label_fields=["labels"]),
}


@pytest.mark.parametrize("name", CROPS)
def test_annotations_move_with_the_image_and_stay_in_step(name):
    result = applied([CROPS[name]], sample := annotated())
    image = result["image"].transpose(1, 2, 0) if "tensors" in name else result["image"]
    np.testing.assert_array_equal(image, PHOTO[:, 15:45])
    np.testing.assert_allclose(result["boxes"], [[25, 10, 30, 30], [15, 20, 30, 36]], atol=1e-4)
    np.testing.assert_array_equal(result["masks"], sample["masks"][1:, :, 15:45])
    np.testing.assert_array_equal(result["mask"], sample["mask"][:, 15:45])
    assert result["keypoints"].tolist() == [[[27, 11, 2], [0, 0, 0]], [[17, 21, 2], [0, 0, 0]]]
    assert (result["labels"].tolist(), result["names"]) == ([8, 9], ["thing 1", "thing 2"])
    for key in ROLES.keys() - {"names"}:
        assert result[key].dtype == sample[key].dtype


@pytest.mark.parametrize("name", CROPS)
@pytest.mark.parametrize("boxes", [[], [(2, 4, 10, 12)]], ids=["none", "none left"])
def test_an_image_may_end_with_no_objects(name, boxes):
    result = applied([CROPS[name]], annotated(boxes))
    shapes = [np.shape(result[key]) for key in ("boxes", "labels", "names", "masks", "keypoints")]
    assert shapes == [(0, 4), (0,), (0,), (0, 40, 30), (0, 2, 3)]


@pytest.mark.parametrize("name", ["v2", "coco"])
def test_labels_stay_in_step_though_inputs_leaves_them_out(name):
    sample = {key: annotated()[key] for key in ("image", "boxes", "labels", "names")}
    result = applied([ops.Function(CROPS[name], inputs=["image", "boxes"])], sample)
    assert (result["labels"].tolist(), result["names"]) == ([8, 9], ["thing 1", "thing 2"])


def test_what_would_leave_annotations_behind_is_told():
    with pytest.raises(SpecError, match="bbox_params"):
        applied([A.Compose([A.HorizontalFlip()])], annotated())
    with pytest.raises(SpecError, match="remove_invisible=False"):
        applied([A.Compose([A.HorizontalFlip()], A.BboxParams("coco"))], annotated())
    op = ops.Function(A.Compose([A.HorizontalFlip()]), inputs=["image", "twin"])
    with pytest.raises(SpecError, match=r"'twin'.*additional_targets"):
        feedline.apply([op], {"image": PHOTO, "twin": PHOTO})
    flip, boxes = A.Compose([A.HorizontalFlip()], A.BboxParams("coco")), annotated()["boxes"]
    sample = {"image": PHOTO, "boxes": boxes, "bboxes": boxes}
    with pytest.raises(SpecError, match="declare the role of 'bboxes'"):
        applied([ops.Function(flip, inputs=["image", "bboxes"])], sample)
    with pytest.raises(SpecError, match="one field of boxes"):
        feedline.apply([flip], sample, fields=dict.fromkeys(["boxes", "bboxes"], ROLES["boxes"]))
    op = ops.Function(v2.RandomHorizontalFlip(), inputs=["image", "twin"])
    with pytest.warns(UserWarning, match="moves 'image' but not 'twin'; declare role: mask"):
        feedline.apply([op], {"image": PHOTO, "twin": PHOTO[..., 0]})
    with pytest.warns(UserWarning, match="moves 'image' but not 'boxes'"):
        applied([v1.RandomHorizontalFlip()], annotated())
    with pytest.raises(SpecError, match="put convert_boxes last"):
        applied([v2.ConvertBoundingBoxFormat("XYWH"), ops.RandomHorizontalFlip()], annotated())
    with warnings.catch_warnings(action="error"):
        applied([v1.ColorJitter(0.5), A.Compose([A.Blur()])], annotated())


def spot():
    """One pixel of a random crop tells where it fell."""
    return A.Compose([A.OneOf([A.RandomCrop(1, 1)], p=1)])


def where(transform):
    return int(transform(image=np.arange(256, dtype=np.uint8).reshape(16, 16, 1))["image"].item())


def test_albumentations_draws_by_the_samples_seed_wherever_it_is_kept():
    kept, seeded, paired = spot(), A.Compose([A.RandomCrop(1, 1)], seed=3), spot()

    def draw(_):
        paired.set_random_seed(11)
        return where(kept), where(kept), where(seeded), where(spot()), where(paired)

    draws = np.array([feedline.apply([draw], 0, seed=seed) for seed in [*range(8), *range(8)]])
    np.testing.assert_array_equal(draws[:8], draws[8:])
    assert len({tuple(column) for column in draws.T}) == 5
    assert all(len(set(column)) > 4 for column in draws.T[:4])
    assert set(draws[:, 4]) == {where(A.Compose([A.OneOf([A.RandomCrop(1, 1)], p=1)], seed=11))}
    # Outside Feedline's calls, its own generator goes on from where it was.
    assert where(seeded) == where(A.Compose([A.RandomCrop(1, 1)], seed=3))


def test_workers_agree_and_resume_with_these_libraries_and_warn_only_of_a_v2_on_arrays():
    flip, crop = v2.RandomHorizontalFlip(), A.Compose([A.RandomCrop(30, 30), A.GaussNoise(p=1)])
    items = type("Items", (list,), {"__getitem__": lambda _, n: crop(image=PHOTO)["image"]})
    pipeline = Pipeline(sources.Dataset(items(range(6)), fields="image")).batch(2)
    own = type("Own", (v2.Transform,), {"forward": lambda _, image: 255 - image})()
    pipeline = pipeline.map(lambda x: flip(own(x)), A.Rotate(p=1), v2.RandomCrop(20), *FLOATS)
    expected = r"function at transforms\[0\], torchvision's RandomHorizontalFlip does nothing"
    with feedline.local(pipeline, workers=1) as loader, pytest.warns(match=expected) as told:
        images, states = zip(*((b["image"], loader.state_dict()) for b in loader), strict=True)
    assert len(told) == 1
    assert len({each.tobytes() for each in np.concatenate(images)}) == 6
    with feedline.local(pipeline, workers=2) as loader:
        loader.load_state_dict(states[0])
        with pytest.warns(match=expected) as told:
            np.testing.assert_array_equal([batch["image"] for batch in loader], images[1:])
    assert len(told) == 1
