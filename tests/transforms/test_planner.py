import contextlib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from feedline import SpecError, ops
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.media.images import jpeg
from feedline_service.transforms.planner import make_plan, plain_plan
from support.chains import run_chain
from support.data import MEAN, STD, encode, frozen, picture
from support.tiers import examples, needs_jpeg_extension

FILES = [encode(picture(45, 70), subsampling=2), encode(picture(60, 33), "PNG")]
sizes = st.tuples(st.integers(1, 50), st.integers(1, 50))
filters = {
    "interpolation": st.sampled_from(["bilinear", "nearest", "bicubic", "auto"]),
    "antialias": st.booleans(),
}
any_op = st.one_of(
    st.builds(ops.Resize, size=sizes | st.integers(1, 50), **filters),
    st.builds(ops.RandomResizedCrop, size=sizes, **filters),
    st.builds(ops.CenterCrop, size=sizes),
    st.builds(ops.RandomCrop, size=sizes, padding=st.integers(0, 3), pad_if_needed=st.booleans()),
    st.builds(
        ops.CropMirrorNormalize, sizes, mirror=st.just(0.5), layout=st.sampled_from(["chw", "hwc"])
    ),
    st.sampled_from([ops.RandomHorizontalFlip(), ops.HwcToChw(), ops.ToTensor()]),
    st.sampled_from([ops.Normalize(MEAN, STD), ops.Normalize(3, 7), ops.Normalize(0.5, 0.25)]),
    st.sampled_from(
        [ops.RandomErasing(0.8), ops.RandomErasing(value=[1, 2, 3]), ops.RandAugment()]
    ),
    st.builds(ops.Cast, dtype=st.sampled_from(["float16", "float32", "float64", "int16"])),
)


def outcome(chain, file, seed, planner):
    with contextlib.suppress(SpecError):
        try:
            return frozen(run_chain(chain, file, seed, planner))
        except BadSampleError as error:
            return error.op
    return None


@examples(600)
@given(
    decode=st.builds(ops.Decode, st.sampled_from(["rgb", "bgr", "gray"])),
    rest=st.lists(any_op, max_size=5),
    file=st.sampled_from(FILES),
    seed=st.integers(0, 99),
)
def test_no_rewrite_changes_a_byte(decode, rest, file, seed):
    chain = [decode, *rest]
    assume(expected := outcome(chain, file, seed, plain_plan))
    assert outcome(chain, file, seed, make_plan) == expected
    if isinstance(expected, tuple):
        declared = make_plan(chain, {"image": Field(BYTES)}, Limits(), None).fields["image"]
        assert declared.dtype == expected[0]
        assert all(
            side in (None, real) for side, real in zip(declared.shape, expected[1], strict=True)
        )


@needs_jpeg_extension
def test_a_crop_after_decode_never_decodes_the_whole_image(monkeypatch):
    monkeypatch.delattr(jpeg.cv2, "imdecode")
    chain = [ops.Decode(), ops.RandomResizedCrop(8)]
    assert run_chain(chain, FILES[0]).shape == (8, 8, 3)
    with pytest.raises(AttributeError, match="imdecode"):
        run_chain(chain, FILES[0], planner=plain_plan)


def test_rewrites_show_as_other_steps():
    chain = [ops.Decode(), ops.RandomResizedCrop(8), ops.RandomHorizontalFlip(), ops.ToTensor()]
    chain.append(ops.RandomErasing())
    plain, fast = (
        make(chain, {"image": Field(BYTES)}, Limits(), None) for make in (plain_plan, make_plan)
    )
    assert [type(step).__name__ for step in plain.steps] == [
        *("Decode", "Move", "Move", "Transpose", "Arithmetic", "EraseWithFill")
    ]
    assert list(map(str, fast.steps)) == [
        "DecodeLazily('image', 'rgb', True, False)",
        "Move('image', _crop_and_resize, CROP|RESIZE)",
        "Move('image', _flip, FLIP)",
        "Transpose('image', 'chw')",
        "DrawErasure('image', 'feedline.drawn.4')",
    ]
    assert [step["op"] for step in fast.finish["image"]] == ["rescale", "erase"]
