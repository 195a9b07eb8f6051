"""Which frames decode_video takes. Expected numbers are worked out by hand."""

from collections import Counter

import numpy as np
import pytest

import feedline
from feedline import DataError, SpecError, ops
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.stretches import EXCERPT
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.media.video.excerpt import Excerpt
from feedline_service.media.video.learning import learn
from feedline_service.media.video.sampling import Span, choose_frames
from feedline_service.transforms import video_steps
from feedline_service.transforms.planner import make_plan
from feedline_service.transforms.steps import run_steps
from support.chains import run_sample
from support.videos import decoded, write_video

TICKS = [0, 100, 200, 900, 1000, 1050, 1100, 1500, 1600, 1700]


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """30 frames at 10 a second, with key frames at 0, 12 and 24."""
    return write_video(tmp_path_factory.mktemp("video") / "steady.mp4")


def numbers_in(path, **parameters):
    op = ops.DecodeVideo(**parameters, indices_field="numbers")
    result = feedline.apply([op], path)
    np.testing.assert_array_equal(result["video"], decoded(path)[result["numbers"]])
    return result["numbers"].tolist()


def drawn(path, count=600, **parameters):
    span, op = Span.of(learn(path.read_bytes(), Limits())), ops.DecodeVideo(**parameters)
    return np.array([choose_frames(op, span, Rng(0, 0, n, 0)) for n in range(count)])


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, list(range(30))),
        ({"stride": 7, "start": 2}, [2, 9, 16, 23]),
        ({"frames": 3, "stride": 4, "start": 5}, [5, 9, 13]),
        ({"frames": 3, "stride": 4, "start": "center"}, [10, 14, 18]),
        ({"frames": 4, "stride": 12}, [0, 12, 24, 29]),
        ({"frames": 4, "stride": 12, "short": "loop"}, [0, 12, 24, 6]),
        ({"frames": 2, "start": 28, "short": "error"}, [28, 29]),
        ({"frames": 2, "start": 35, "short": "loop"}, [5, 6]),
        ({"frames": 2, "fps": 10, "start": 35, "short": "loop"}, [5, 6]),
        ({"frames": 2, "start": 99}, [29, 29]),
        ({"frames": 2, "stride": 5, "clips": 3}, [[0, 5], [12, 17], [24, 29]]),
        ({"frames": 2, "stride": 5, "clips": 1}, [[12, 17]]),
        ({"frames": 3, "stride": "spread", "start": "center"}, [5, 15, 25]),
        ({"frames": 3, "stride": "spread", "clips": 2}, [[2, 12, 22], [7, 17, 27]]),
        ({"frames": 60, "stride": "spread", "start": "center"}, [n // 2 for n in range(60)]),
        ({"fps": 2}, [0, 5, 10, 15, 20, 25]),
        ({"fps": 1.5, "start": 10}, [10, 16, 23]),
        ({"frames": 4, "fps": 20, "start": 3}, [3, 3, 4, 4]),
        ({"frames": 3, "fps": 1, "start": "center"}, [4, 14, 24]),
        ({"frames": 3, "fps": 1, "clips": 2}, [[0, 10, 20], [9, 19, 29]]),
        ({"frames": 4, "fps": 0.8}, [0, 12, 25, 29]),
        ({"frames": 4, "fps": 1, "short": "loop"}, [0, 10, 20, 0]),
    ],
)
def test_it_takes_these_frames(steady, parameters, expected):
    assert numbers_in(steady, **parameters) == expected


def test_a_rate_goes_by_the_frames_own_times(tmp_path):
    path = write_video(tmp_path / "a.mp4", ticks=TICKS)
    assert numbers_in(path, frames=7, fps=4, start=0) == [0, 2, 2, 2, 4, 6, 7]
    result = feedline.apply([ops.DecodeVideo(times_field="seconds")], path)
    assert result["seconds"].tolist() == [tick / 1000 for tick in TICKS]


def test_times_that_were_rounded_to_milliseconds_repeat_no_frame(tmp_path):
    path = write_video(tmp_path / "a.mkv", rate=30)
    assert numbers_in(path, fps=30) == list(range(30))
    assert numbers_in(path, fps=15, start=1) == list(range(1, 30, 2))


@pytest.mark.parametrize(
    ("parameters", "starts"),
    [
        ({"stride": 4}, range(22)),
        ({"fps": 1}, range(10)),
        ({"stride": 2, "start": "keyframe"}, [0, 12, 24]),
        ({"stride": 4, "start": "keyframe"}, [0, 12]),
    ],
)
def test_every_start_that_fits_is_as_likely(steady, parameters, starts):
    counts = Counter(drawn(steady, 100 * len(starts), frames=3, **parameters)[:, 0].tolist())
    assert sorted(counts) == list(starts)
    assert 60 < min(counts.values()) <= max(counts.values()) < 140


def test_spread_draws_each_frame_within_its_own_segment(steady):
    numbers = drawn(steady, frames=3, stride="spread")
    assert [set(each) for each in numbers.T] == [set(range(n, n + 10)) for n in (0, 10, 20)]
    assert len(set(numbers[:, 1] - numbers[:, 0])) > 10


def test_keyframe_says_what_it_gives_up(steady):
    with pytest.warns(UserWarning, match="starts only at key frames"):
        assert numbers_in(steady, frames=2, start="keyframe")[0] in (0, 12, 24)


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"frames": 4, "stride": 10, "short": "error"}, "has 30 frames, and the clip needs 31"),
        ({"frames": 31, "stride": "spread", "short": "error"}, "and the clip needs 31"),
        ({"frames": 4, "fps": 1, "short": "error"}, "has 3 s, and the clip needs more than 3.0"),
        ({"start": 30}, "should start at frame 30, but has only 30"),
    ],
)
def test_a_video_that_is_too_short(steady, parameters, complaint):
    with pytest.raises(DataError, match=complaint):
        numbers_in(steady, **parameters)


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"frames": 4, "stride": 2, "fps": 3}, "stride or fps"),
        ({"stride": "spread"}, "how many frames"),
        ({"clips": 2}, "how many frames"),
        ({"frames": 4, "clips": 2, "start": 3}, "clips are spaced evenly"),
        ({"frames": 4, "stride": "spread", "start": "keyframe"}, "covers the whole video"),
        ({"frames": 4, "start": "centre"}, "random, center, keyframe or a frame's number"),
        ({"frames": 0}, "frames"),
        ({"indices_field": "video"}, "there is a field 'video' already"),
    ],
)
def test_parameters_that_cannot_be_met(parameters, complaint):
    with pytest.raises(SpecError, match=complaint):
        feedline.apply([ops.DecodeVideo(**parameters)], b"")


@pytest.mark.parametrize(
    ("window", "parameters", "expected"),
    [
        ((0.7, 1.1), {}, [7, 8, 9, 10]),
        ((0.7, 1.1), {"frames": 3, "stride": 2, "start": 1}, [8, 10, 10]),
        ((0.7, 1.1), {"frames": 3, "fps": 5, "short": "loop"}, [7, 9, 7]),
        ((1.0, 2.0), {"frames": 2, "start": "keyframe"}, [12, 13]),
        ((2.8, 9.0), {}, [28, 29]),
        ((0.72, 0.75), {}, [7]),
    ],
)
def test_an_excerpt_is_taken_as_a_whole_video(steady, window, parameters, expected):
    chain = [ops.DecodeVideo(**parameters, indices_field="numbers")]
    sample, fields = {"video": Excerpt(steady.read_bytes(), *window)}, {"video": Field(EXCERPT)}
    assert run_sample(chain, sample, fields)[0]["numbers"].tolist() == expected


def test_no_other_op_takes_an_excerpt():
    with pytest.raises(SpecError, match="only decode_video can take"):
        make_plan([ops.Function(len)], {"video": Field(EXCERPT)}, Limits(), None)


def test_an_excerpt_past_the_end_is_bad(steady):
    sample, fields = {"video": Excerpt(steady.read_bytes(), 3, 4)}, {"video": Field(EXCERPT)}
    with pytest.raises(BadSampleError, match="start at 3 s, but the video ends at 3 s"):
        run_sample([ops.DecodeVideo()], sample, fields)


def test_a_clip_that_would_be_too_large_is_never_decoded(steady, monkeypatch):
    monkeypatch.delattr(video_steps, "decode_frames")
    limits = Limits(max_sample_bytes=29 * 48 * 64 * 3)
    plan = make_plan([ops.DecodeVideo()], {"video": Field(BYTES)}, limits, None)
    with pytest.raises(BadSampleError, match="max-sample-bytes"):
        run_steps(plan.steps, {"video": steady.read_bytes()}, Rng(0, 0, 0, 0))
