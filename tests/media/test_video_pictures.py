"""Frames come out upright, and in the colours that their tags give them."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

import feedline
from feedline import ops
from support.data import reference_data
from support.videos import plain_frames, write_video

# Each matrix's shares of red and blue in luma, by its number in ITU-T H.273.
SHARES = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
LIMITED, FULL = 1, 2


def clip_of(path):
    return feedline.apply([ops.DecodeVideo()], path)


def by_definition(frame, matrix, is_full):
    """For frames with no subsampling."""
    step = 2 ** (frame.format.components[0].bits - 8)
    planes = [
        np.frombuffer(plane, "u1" if step == 1 else "<u2").reshape(frame.height, -1)
        for plane in frame.planes
    ]
    y, u, v = (plane[:, : frame.width] / step for plane in planes)
    y, scale = (y, 1) if is_full else ((y - 16) * 255 / 219, 255 / 224)
    red_share, blue_share = SHARES[matrix]
    red = y + 2 * (1 - red_share) * (v - 128) * scale
    blue = y + 2 * (1 - blue_share) * (u - 128) * scale
    green = (y - red_share * red - blue_share * blue) / (1 - red_share - blue_share)
    return np.stack([red, green, blue], axis=-1).clip(0, 255)


@pytest.mark.parametrize("levels", [LIMITED, FULL])
@pytest.mark.parametrize("matrix", SHARES)
@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv444p"),
        ("a.mp4", "libx264", "yuv444p10le"),
        ("a.mkv", "ffv1", "yuv444p"),
    ],
)
def test_the_tagged_matrix_and_range_are_followed(tmp_path, name, codec, pixels, matrix, levels):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, levels

    path = write_video(tmp_path / name, 3, codec=codec, pixels=pixels, prepare=tag)
    expected = [by_definition(frame, matrix, levels == FULL) for frame in plain_frames(path)]
    assert np.abs(clip_of(path) - np.array(expected)).mean() < 0.7


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_it_is_turned_as_its_display_matrix_says(tmp_path, degrees, mirrored):
    path = write_video(
        tmp_path / "a.mp4", 3, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    stored = np.stack([frame.to_ndarray(format="rgb24") for frame in plain_frames(path)])
    expected = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(clip_of(path), expected)
    cropped = feedline.apply([ops.DecodeVideo(), ops.RandomCrop([9, 20])], path)
    same_draws = [ops.Compose([]), ops.RandomCrop([9, 20])]
    np.testing.assert_array_equal(cropped, feedline.apply(same_draws, expected))


def test_the_best_stream_is_taken(tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        streams = [container.add_stream("libx264", 10, width=n, height=n) for n in (16, 64)]
        for stream, disposition in zip(streams, (0, 1), strict=True):
            stream.disposition = av.stream.Disposition(disposition)
        for stream in streams:
            black = np.zeros((stream.height, stream.width, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(black)) + stream.encode())
    assert clip_of(path).shape == (1, 64, 64, 3)


def test_frames_of_another_size_get_that_of_the_first(tmp_path):
    sizes = (48, 64), (96, 128)
    parts = [write_video(tmp_path / "a.ts", 4, size).read_bytes() for size in sizes]
    assert clip_of(b"".join(parts)).shape == (8, 48, 64, 3)


@pytest.mark.full
def test_real_files_are_within_a_level_of_ffmpegs_own_conversion():
    for path in reference_data("media/video").iterdir():
        frame = next(plain_frames(path))
        graph = av.filter.Graph()
        source = graph.add(
            "buffer",
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
            f":colorspace={frame.colorspace}:range={frame.color_range}",
        )
        # The filter passes over where a frame says that its chroma lies, so it is told.
        siting = "center" if "vp9" in path.name else "left"
        steps = (
            ("scale", f"flags=bilinear:in_chroma_loc={siting}"),
            ("format", "rgb24"),
            ("buffersink",),
        )
        graph.link_nodes(source, *(graph.add(*step) for step in steps)).configure()
        graph.push(frame)
        expected = np.rot90(graph.pull().to_ndarray(), frame.rotation // 90)
        ours = feedline.apply([ops.DecodeVideo(1, start=0)], path)[0]
        assert np.abs(ours.astype(int) - expected).mean() < 1, path.name


def digests(flags):
    """With only these of the processor's instruction sets."""
    (library,) = Path(av.__file__).parents[1].glob("av.libs/libavutil*")
    avutil = ctypes.CDLL(library)
    avutil.av_force_cpu_flags(avutil.av_get_cpu_flags() & flags)
    paths = sorted(reference_data("media/video").iterdir())
    return [hash(feedline.apply([ops.DecodeVideo(3, 4, start=0)], p).tobytes()) for p in paths]


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
def test_the_bytes_are_the_same_with_and_without_avx():
    reference_data("media/video")
    code = "import sys, media.test_video_pictures as t; print(t.digests(int(sys.argv[1])))"
    settings = {"PYTHONHASHSEED": "0", "PYTHONPATH": str(Path(__file__).parents[1])}
    up_to_sse42, all_of_them = (
        subprocess.check_output([sys.executable, "-c", code, flags], env=os.environ | settings)
        for flags in ("1023", "-1")
    )
    assert up_to_sse42 == all_of_them
