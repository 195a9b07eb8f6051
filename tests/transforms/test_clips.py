"""An image op gives each frame of a clip the bytes that it would give that image."""

import numpy as np
import pytest

import feedline
from feedline import SpecError, ops
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.transforms.planner import make_plan, plain_plan
from support.chains import run_chain, run_sample
from support.data import MEAN, STD, frozen
from support.op_examples import EXAMPLES
from support.tiers import library
from support.videos import decoded, write_video

NEED_MORE_THAN_AN_IMAGE = ops.ImageInfo, ops.RandomIoUCrop
CHAINS = [
    *(
        [op]
        for op in EXAMPLES
        if getattr(op, "field", None) == "image" and not isinstance(op, NEED_MORE_THAN_AN_IMAGE)
    ),
    [ops.RandomApply([ops.Resize(40), ops.RandomGrayscale(1)])],
    [ops.Resize(50), ops.CenterCrop(32), ops.RandomHorizontalFlip(), ops.ToTensor()],
    [ops.RandomCrop(60), ops.RandomResizedCrop(20), ops.RandomErasing(1), ops.Normalize(MEAN, STD)],
    [ops.ToTensor(), ops.RandomErasing(1, value="random"), ops.RandomResizedCrop(20)],
    [ops.ToTensor(), ops.Normalize((0.4, 0.5, 0.6), 0.2), ops.RandomErasing(1, value=(1, 2, 3))],
]
TAKEN = [0, 2, 4, 5]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", 6, (72, 96))


def run_on(video, chain, seed=0, planner=make_plan):
    return run_sample(chain, {"video": video.read_bytes()}, {"video": Field(BYTES)}, seed, planner)


@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: "+".join(op._name for op in chain))
def test_each_frame_gets_what_that_image_would(video, chain):
    frames = decoded(video)[TAKEN]
    for seed, clips, planner in [(0, None, make_plan), (1, 2, make_plan), (2, None, plain_plan)]:
        result, fields = run_on(video, [ops.DecodeVideo(4, 2, clips=clips), *chain], seed, planner)
        same_draws = [ops.Compose([]), *chain]
        expected = np.stack([run_chain(same_draws, frame, seed) for frame in frames])
        expected = np.stack([expected] * clips) if clips else expected
        assert frozen(result["video"]) == frozen(expected)
        declared = zip(fields["video"].shape, expected.shape, strict=True)
        assert all(side in (None, real) for side, real in declared)


@pytest.mark.parametrize("clips", [None, 2])
@pytest.mark.parametrize("planner", [make_plan, plain_plan])
def test_channels_can_come_before_the_frames(video, clips, planner):
    decode, frames = ops.DecodeVideo(4, 2, clips=clips), decoded(video)[TAKEN]
    expected = ((frames - np.float32(MEAN)) / np.float32(STD)).transpose(3, 0, 1, 2)
    for chain in (
        [ops.ToCthw(), ops.Normalize(MEAN, STD)],
        [ops.HwcToChw(), ops.Normalize(MEAN, STD), ops.ToCthw()],
    ):
        result, fields = run_on(video, [decode, *chain], 0, planner)
        assert frozen(result["video"]) == frozen(np.stack([expected] * 2) if clips else expected)
        assert fields["video"].shape[-4:] == (3, 4, None, None)


def test_views_of_one_clip_and_of_one_video(video):
    crops = {"left": [ops.RandomCrop(20)], "right": [ops.RandomCrop(20)]}
    result = feedline.apply([ops.DecodeVideo(), ops.Views(crops)], video)
    for number, frame in enumerate(decoded(video)):
        expected = feedline.apply([ops.Compose([]), ops.Views(crops)], frame)
        assert frozen({name: clip[number] for name, clip in result.items()}) == frozen(expected)
    rates = {"slow": [ops.DecodeVideo(stride=4)], "fast": [ops.DecodeVideo(stride=2)]}
    result = feedline.apply([ops.Views(rates, field="video")], {"video": video})
    assert frozen(result["slow"]) == frozen(decoded(video)[::4])
    assert frozen(result["fast"]) == frozen(decoded(video)[::2])


def test_an_array_of_frames_is_a_clip(video):
    frames = decoded(video)
    assert frozen(ops.CenterCrop([8, 8])(frames)) == frozen(frames[:, 32:40, 44:52])


class TestUsersOps:
    def test_a_function_gets_the_whole_clip_and_image_ops_go_on(self, video):
        chain = [ops.DecodeVideo(), lambda clip: clip[::-1], ops.CenterCrop(8), ops.HwcToChw()]
        expected = decoded(video)[::-1, 32:40, 44:52].transpose(0, 3, 1, 2)
        assert frozen(feedline.apply(chain, video)) == frozen(expected)

    def test_one_that_makes_an_image_of_it_must_say_so(self, video):
        def middle(clip):
            return clip[3]

        with pytest.raises(SpecError, match="was a clip; declare its shape"):
            feedline.apply([ops.DecodeVideo(), middle, ops.CenterCrop(8)], video)
        declared = ops.Function(middle, outputs={"video": {"shape": [None, None, 3]}})
        result = feedline.apply([ops.DecodeVideo(), declared, ops.HwcToChw(field="video")], video)
        assert frozen(result) == frozen(decoded(video)[3].transpose(2, 0, 1))

    @pytest.mark.parametrize("axes", [(0, 3, 1, 2), (3, 0, 1, 2)])
    def test_one_that_moves_the_channels_is_not_misread(self, video, axes):
        chain = [ops.DecodeVideo(), lambda clip: clip.transpose(axes), ops.CenterCrop(2)]
        with pytest.raises(SpecError, match="do not look like hwc"):
            feedline.apply(chain, video)

    @pytest.mark.full
    def test_torchvision_gets_frames_of_chw(self, video):
        library("torchvision")
        from torchvision.transforms import v2

        chain = [ops.DecodeVideo(), v2.CenterCrop(8), ops.ToCthw()]
        expected = decoded(video)[:, 32:40, 44:52].transpose(3, 0, 1, 2)
        assert frozen(feedline.apply(chain, video)) == frozen(expected)

    @pytest.mark.full
    def test_albumentations_is_refused(self, video):
        flip = library("albumentations").HorizontalFlip()
        with pytest.raises(SpecError, match="is a clip, and Albumentations takes one image"):
            feedline.apply([ops.DecodeVideo(), flip], video)


@pytest.mark.parametrize(
    ("chain", "complaint"),
    [
        ([ops.Resize(8)], "put decode_video before this op"),
        ([ops.DecodeVideo(), ops.DecodeVideo()], "is it decoded already"),
        ([ops.DecodeVideo(), ops.ToCthw(), ops.Resize(8)], "put to_cthw after this op"),
        ([ops.DecodeVideo(), ops.Function(abs, input_type="pil")], "Pillow takes one image"),
        ([ops.Decode(field="video"), ops.ToCthw(field="video")], "one image, not a clip"),
        (
            [ops.RandomChoice([ops.DecodeVideo(2), ops.DecodeVideo(2, clips=2)])],
            "a clip of another form",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(video, chain, complaint):
    with pytest.raises(SpecError, match=complaint):
        run_on(video, chain)


def test_boxes_are_not_left_behind_in_silence(video):
    sample = {"image": decoded(video), "boxes": np.array([[1, 2, 3, 4]])}
    with pytest.raises(SpecError, match="'boxes' cannot move with a clip"):
        feedline.apply([ops.CenterCrop(8)], sample, fields={"boxes": {"role": "boxes"}})
