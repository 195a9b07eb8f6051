"""Files that are damaged, too large or no videos, and storage that fails under them."""

import socket
from dataclasses import dataclass

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline_service.core.extents import Extent
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.limits import Limits
from feedline_service.media.images.orientation import Window
from feedline_service.media.video.decoding import decode_frames
from feedline_service.media.video.learning import learn
from feedline_service.media.video.table import FrameTable
from support.data import encode, picture
from support.tiers import examples
from support.videos import decoded, write_video

LIMITS = Limits()
FAST_START = {"movflags": "faststart"}


def pixels(file, numbers, table=None):
    pictures = decode_frames(file, table or learn(file, LIMITS), np.array(numbers), LIMITS)
    return np.stack([each.decode_window(Window(0, 0, *each.shape[:2])) for each in pictures])


@dataclass
class Stored(Extent):
    data: bytes
    reads_left: int = 10**9
    bytes_read: int = 0

    def __len__(self):
        return len(self.data)

    def read(self, offset, length):
        assert 0 <= offset <= offset + length <= len(self.data)
        self.reads_left, self.bytes_read = self.reads_left - 1, self.bytes_read + length
        if self.reads_left < 0:
            raise OSError("the disk is away")
        return self.data[offset : offset + length]

    def identity(self):
        return None


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
@pytest.mark.parametrize(
    ("name", "muxing"), [("a.mp4", None), ("a.mp4", FAST_START), ("a.mkv", None), ("a.avi", None)]
)
def test_a_file_that_is_cut_short_is_bad(tmp_path, name, muxing, kept):
    file = write_video(tmp_path / name, muxing=muxing).read_bytes()
    with pytest.raises(BadSampleError, match=r"cut short|no video"):
        learn(file[: int(kept * len(file))], LIMITS)


def test_so_is_one_that_is_cut_between_two_frames(tmp_path):
    path = write_video(tmp_path / "a.mp4", muxing=FAST_START)
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux()][20]
    with pytest.raises(BadSampleError, match="cut short, at 20 of 30 frames"):
        learn(path.read_bytes()[:position], LIMITS)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_one_that_was_written_to_a_pipe_is_whole(tmp_path, name):
    class Pipe:
        def __init__(self):
            self.name, self.parts = name, []
            self.write = lambda data: self.parts.append(bytes(data))

    with av.open(pipe := Pipe(), "w") as container:
        stream = container.add_stream("mpeg4", 10, width=64, height=48)
        for n in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(48, 64, n))))
        container.mux(stream.encode())
    assert len(learn(b"".join(pipe.parts), LIMITS).frames) == 5


def test_what_has_no_video_is_bad(tmp_path):
    with av.open(str(path := tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        container.mux(stream.encode(sound) + stream.encode())
    for file in (path.read_bytes(), b"", b"<html>404</html>", encode(picture(9, 9))):
        with pytest.raises(BadSampleError, match="no video"):
            learn(file, LIMITS)


def test_a_playlist_leads_nowhere(tmp_path, monkeypatch):
    monkeypatch.chdir(write_video(tmp_path / "a.ts").parent)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for target in ("a.ts", f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile {target}\n",
            ):
                with pytest.raises(BadSampleError, match="no video in a format"):
                    learn(text.encode(), LIMITS)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
@pytest.mark.parametrize(
    "limit", [{"max_pixels": 48 * 64 - 1}, {"max_video_frames": 29}, {"max_video_seconds": 1.0}]
)
def test_limits_name_their_flags(tmp_path, name, limit):
    file = write_video(tmp_path / name).read_bytes()
    with pytest.raises(BadSampleError, match=next(iter(limit)).replace("_", "-")):
        learn(file, Limits(**limit))


def test_a_huge_picture_is_refused_by_the_same_limit(tmp_path):
    file = write_video(tmp_path / "a.mp4", 1, (512, 512)).read_bytes()
    with pytest.raises(BadSampleError, match="max-pixels"):
        learn(file, Limits(max_pixels=100))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_damage_spoils_only_the_clips_that_depend_on_it(tmp_path, codec):
    settings = {f"{codec[3:]}-params": "keyint=12:min-keyint=12:bframes=0:scenecut=0:log-level=0"}
    path = write_video(tmp_path / "a.mp4", 36, codec=codec, options=settings)
    with av.open(str(path)) as container:
        packet = list(container.demux())[15]
    file = bytearray(path.read_bytes())
    file[packet.pos + 12 : packet.pos + packet.size] = b"\xff" * (packet.size - 12)
    sound = [0, 14, 24, 35]
    np.testing.assert_array_equal(pixels(bytes(file), sound), decoded(path)[sound])
    with pytest.raises(BadSampleError, match="damaged at frame 15"):
        pixels(bytes(file), [20])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    names = {"a.mp4": "libx264", "a.mkv": "libx264", "a.ts": "libx264", "a.avi": "mpeg4"}
    return [write_video(folder / name, codec=codec).read_bytes() for name, codec in names.items()]


def outcome(file, numbers, is_kept):
    try:
        table = learn(file, LIMITS)
        table = FrameTable.from_bytes(table.to_bytes()) if is_kept else table
        return pixels(file, sorted({n % len(table.frames) for n in numbers}), table).tobytes()
    except BadSampleError as error:
        return str(error)


@examples(200)
@given(st.integers(0, 3), st.randoms(), st.sets(st.integers(0, 29), min_size=1, max_size=4))
def test_any_damage_has_one_outcome(files, which, random, numbers):
    file = bytearray(files[which])
    for _ in range(random.randint(1, 6)):
        file[random.randrange(len(file))] = random.randrange(256)
    assert outcome(bytes(file), numbers, False) == outcome(Stored(bytes(file)), numbers, True)


@pytest.mark.parametrize("which", range(4))
def test_a_fault_of_the_storage_is_never_taken_for_damage(files, which):
    pixels(counted := Stored(files[which]), [20])
    for reads in range(10**9 - counted.reads_left):
        with pytest.raises(OSError, match="the disk is away"):
            pixels(Stored(files[which], reads), [20])


def test_a_table_is_never_used_on_other_bytes(tmp_path):
    first, second = (write_video(tmp_path / "a.mp4", seed=n).read_bytes() for n in (0, 1))
    with pytest.raises(ChangedDataError):
        pixels(second, [20], learn(first, LIMITS))


def test_a_table_from_another_ffmpeg_is_not_taken(files):
    stored = learn(files[0], LIMITS).to_bytes()
    assert FrameTable.from_bytes(stored.replace(b"ffmpeg ", b"ffmpeg0")) is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_clip_reads_only_the_bytes_near_it(tmp_path, name):
    lossless = {"x264-params": "keyint=12:qp=0", "preset": "ultrafast"}
    file = write_video(tmp_path / name, 600, options=lossless).read_bytes()
    table, stored = learn(file, LIMITS), Stored(file)
    np.testing.assert_array_equal(pixels(stored, [400, 404], table), pixels(file, [400, 404]))
    assert stored.bytes_read < len(file) / (50 if name != "a.ts" else 3)
