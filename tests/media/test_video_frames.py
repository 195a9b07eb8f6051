"""Frame i is the i-th picture that decoding the whole stream gives, however it is reached."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest

from feedline_service.core.limits import Limits
from feedline_service.media.video import decoding
from feedline_service.media.video.decoding import decode_frames
from feedline_service.media.video.learning import learn
from feedline_service.media.video.table import FrameTable
from support.data import reference_data
from support.tiers import full
from support.videos import plain_frames, remux, write_video

LIMITS = Limits()
COUNT = 40
UNEVEN = np.cumsum(np.random.default_rng(0).choice([10, 33, 34, 250], COUNT)).tolist()


def x264(parameters):
    return {"options": {"x264-params": f"keyint=12:scenecut=0:b-adapt=0:{parameters}"}}


def x265(parameters):
    common = "log-level=none:pools=none:frame-threads=1:keyint=12:scenecut=0:b-adapt=0"
    return {"codec": "libx265", "options": {"x265-params": f"{common}:{parameters}"}}


def older(codec, **more):
    return {"codec": codec, "options": {"g": "12", "bf": "2"}, "rate": 25} | more


OPEN_GOP = x264("open-gop=1:bframes=4")
ENCODINGS = {
    "closed.mp4": {},
    "open_gop.mp4": OPEN_GOP,
    "open_gop.mkv": OPEN_GOP,
    "open_gop.ts": OPEN_GOP,
    "open_gop.avi": OPEN_GOP,
    "open_gop.h264": OPEN_GOP,
    "plain.flv": {},
    "deep_pyramid.mp4": x264("keyint=99:bframes=16:ref=8"),
    "gradual_refresh.mp4": x264("intra-refresh=1:bframes=0"),
    "interlaced.mp4": x264("interlaced=1:bframes=2"),
    "chroma_444.mp4": {"pixels": "yuv444p"},
    "edit_list.mp4": {"ticks": range(-1500, 100 * COUNT - 1500, 100)},
    "open_edit_list.mp4": OPEN_GOP | {"ticks": range(-1100, 100 * COUNT - 1100, 100)},
    "variable.mp4": {"ticks": UNEVEN},
    "variable.mkv": {"ticks": UNEVEN},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc_open_gop.mp4": x265("open-gop=1:bframes=4"),
    "hevc_open_gop.ts": x265("open-gop=1:bframes=4"),
    "hevc_leading.mkv": x265("open-gop=0:min-keyint=12:bframes=4:radl=2"),
    "hevc_layers.mp4": x265("bframes=3:temporal-layers=2"),
    "vp8.webm": {"codec": "libvpx", "options": {"g": "12", "auto-alt-ref": "1"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "5"}},
    "mpeg4.avi": older("mpeg4"),
    "mpeg4.mp4": older("mpeg4"),
    "mpeg2.mpg": older("mpeg2video"),
    "mpeg2.ts": older("mpeg2video"),
    "wmv2.wmv": {"codec": "wmv2"},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "prores.mov": {"codec": "prores", "pixels": "yuv422p10le"},
    "raw.avi": {"codec": "rawvideo", "pixels": "bgr24"},
    "ffv1.mkv": {"codec": "ffv1"},
    "moving.gif": {"codec": "gif", "pixels": "rgb8"},
}
DECODED_FROM_THE_START = {"gradual_refresh.mp4"}
SHARED = [
    *("R6llTwEh07w.mp4", "SOX5yA1l24A.mp4", "bottle-detection.mp4", "car-detection.mp4"),
    *("RATRACE_wave_f_nm_np1_fr_goo_37.avi", "mmaction2_test.avi", "v_SoccerJuggling_g23_c01.avi"),
    *("av1_video.mkv", "h265_video.mp4", "h264_10bits.mp4", "nasa_13013.mp4"),
    *("nasa_13013_hdr.mp4", "nasa_13013_rotated.mp4", "bt601_full_range.mp4"),
    *("bt709_full_range.mp4", "discard_first_keyframe.mp4", "test_non_zero_start.mp4"),
    "testsrc2_odd_height_and_width_vp9.mp4",
]


def mark_of(frame):
    pixels = frame.to_ndarray(format="rgb24", src_color_range=frame.color_range, threads=1)
    return hash(pixels.tobytes())


def check(path, choices, change=lambda table: table):
    """`choices` gives lists of numbers, for a video of so many frames."""
    file, expected = path.read_bytes(), list(map(mark_of, plain_frames(path)))
    table = change(FrameTable.from_bytes(learn(file, LIMITS).to_bytes()))
    assert len(table.frames) == len(expected)
    assert (np.diff(table.times) >= 0).all()
    for numbers in choices(len(expected), table):
        pictures = decode_frames(file, table, np.array(numbers), LIMITS)
        assert [mark_of(each.frame) for each in pictures] == [expected[n] for n in numbers], numbers
    return table


def each_alone_and_in_clips(count, table):
    yield from ([n] for n in range(count))
    yield from (range(start, count, step) for step in (1, 4, 17) for start in range(min(step, 4)))


@pytest.fixture
def no_counting(monkeypatch):
    monkeypatch.setattr(decoding, "_by_counting", lambda *_: pytest.fail("it could not seek"))


QUICK = {"closed.mp4", "open_gop.ts", "edit_list.mp4", "variable.mkv", "mpeg4.avi"}


@pytest.mark.parametrize("name", [name if name in QUICK else full(name) for name in ENCODINGS])
def test_every_frame_of_an_encoded_file(tmp_path, name, request):
    if name not in DECODED_FROM_THE_START:
        request.getfixturevalue("no_counting")
    check(write_video(tmp_path / name, COUNT, **ENCODINGS[name]), each_alone_and_in_clips)


def in_clips_and_around_keys(count, table):
    """Every frame is in a clip. Decoding each of them alone too would take minutes."""
    yield from (range(start, count, 4) for start in range(4))
    keys = table.keys_in(range(count)).tolist()
    yield from ([n] for key in keys for n in range(key, min(key + 4, count)))
    yield from ([n] for n in (keys[len(keys) // 2] - 1, count - 1) if n >= 0)


@pytest.mark.full
@pytest.mark.parametrize("name", SHARED)
def test_every_frame_of_a_real_file(name, no_counting):
    check(reference_data(f"media/video/{name}"), in_clips_and_around_keys)


@pytest.mark.parametrize("facts", [{"lead": None}, {"lead": 1}, {"can_seek": False}])
@pytest.mark.parametrize("name", ["open_gop.mp4", full("open_gop.mkv"), full("mpeg4.avi")])
def test_the_slower_ways_give_the_same_frames(tmp_path, name, facts):
    path = write_video(tmp_path / name, COUNT, **ENCODINGS[name])
    check(path, in_clips_and_around_keys, lambda t: replace(t, stream=replace(t.stream, **facts)))


def test_pictures_that_nothing_refers_to_are_not_decoded(tmp_path, monkeypatch):
    file = write_video(tmp_path / "a.mp4", COUNT, **x264("bframes=2:b-pyramid=0")).read_bytes()
    table, fed, read_packets = learn(file, LIMITS), [], decoding.read_packets
    monkeypatch.setattr(
        decoding, "read_packets", lambda *all: fed.extend(all[2]) or read_packets(*all)
    )
    decode_frames(file, table, np.array([16, 21]), LIMITS)
    frame_of = {packet: n for n, packet in enumerate(table.frames["packet"])}
    assert sorted(frame_of[packet] for packet in fed) == [12, 15, 16, 18, 21]  # I B B P B B P


def test_times_are_those_that_were_written(tmp_path):
    for name in ("a.mp4", "a.mkv", "a.ts"):
        table = learn(write_video(tmp_path / name, ticks=UNEVEN).read_bytes(), LIMITS)
        assert table.times == pytest.approx((np.array(UNEVEN) - UNEVEN[0]) / 1000)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        OPEN_GOP,
        x264("cqm=jvt"),
        x264("cqm4=" + ",".join(map(str, range(9, 25)))),
        {"pixels": "yuv444p"},
        x264("keyint=99:slices=3:cabac=0:8x8dct=0"),
        x265("open-gop=1"),
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", full("a.ts")])
def test_an_ordinary_stream_is_learnt_without_decoding_it(tmp_path, name, settings):
    file = write_video(tmp_path / name, COUNT, **settings).read_bytes()
    assert not learn(file, LIMITS).stream.has_checksums


class TestBadlyMuxed:
    def test_one_repeated_time_leaves_the_others_as_they_are(self, tmp_path):
        def repeating(number, packet):
            packet.pts = packet.dts = UNEVEN[2] if number == 3 else packet.pts
            return packet

        source = write_video(tmp_path / "a.mkv", ticks=UNEVEN, **x264("bframes=0"))
        table = check(remux([source], tmp_path / "b.mkv", repeating), each_alone_and_in_clips)
        written = np.array([*UNEVEN[:3], UNEVEN[2], *UNEVEN[4:]])
        assert table.times == pytest.approx((written - UNEVEN[0]) / 1000)

    def test_times_go_on_where_the_clock_starts_again(self, tmp_path):
        file = write_video(tmp_path / "a.ts", ticks=UNEVEN).read_bytes()
        times, each = learn(file + file, LIMITS).times, (np.array(UNEVEN) - UNEVEN[0]) / 1000
        assert times[:COUNT] == pytest.approx(each)
        assert times[COUNT:] - times[COUNT] == pytest.approx(each)
        assert 0 < times[COUNT] - times[COUNT - 1] <= 0.25

    @pytest.mark.parametrize("lost", [12, 16])
    def test_a_key_frame_or_another_that_others_refer_to_is_lost(self, tmp_path, lost):
        source = write_video(tmp_path / "a.mp4", COUNT, **x264("bframes=2:b-pyramid=0"))
        path = remux([source], tmp_path / "b.mkv", lambda n, each: None if n == lost else each)
        check(path, each_alone_and_in_clips)

    @pytest.mark.parametrize("tags", ["colormatrix=bt709", "fullrange=on"])
    def test_joined_parts_with_other_colours(self, tmp_path, tags):
        parts = [
            write_video(tmp_path / f"{n}.ts", 14, **x264(f"bframes=2:{own}"))
            for n, own in enumerate(["", tags, ""])
        ]
        check(remux(parts, tmp_path / "b.ts"), each_alone_and_in_clips)

    def test_times_that_were_made_up_in_the_order_of_decoding(self, tmp_path):
        def in_order(number, packet):
            packet.pts = packet.dts = number * packet.duration
            return packet

        source = write_video(tmp_path / "a.mp4", COUNT)
        check(remux([source], tmp_path / "b.mp4", in_order), each_alone_and_in_clips)

    @pytest.mark.full
    def test_every_packet_is_called_a_key(self, tmp_path):
        def as_key(number, packet):
            packet.is_keyframe = True
            return packet

        source = write_video(tmp_path / "a.webm", COUNT, **ENCODINGS["vp9.webm"])
        check(remux([source], tmp_path / "b.mp4", as_key), each_alone_and_in_clips)

    @pytest.mark.parametrize("first", [5, 9])
    @pytest.mark.parametrize("name", ["open_gop.ts", full("hevc_open_gop.ts"), full("mpeg2.ts")])
    def test_a_recording_that_begins_in_mid_stream(self, tmp_path, name, first):
        source = write_video(tmp_path / name, COUNT, **ENCODINGS[name])
        with av.open(str(source)) as container:
            position = [packet.pos for packet in container.demux()][first]
        (path := tmp_path / "b.ts").write_bytes(source.read_bytes()[position:])
        assert len(check(path, each_alone_and_in_clips).frames) < COUNT - first

    @pytest.mark.parametrize("name", ["open_gop.mp4", full("hevc_open_gop.mp4")])
    def test_a_copy_that_begins_at_an_open_key_frame(self, tmp_path, name):
        source = write_video(tmp_path / name, COUNT, **ENCODINGS[name])
        with av.open(str(source)) as container:
            key = [n for n, packet in enumerate(container.demux()) if packet.is_keyframe][1]
        path = remux([source], tmp_path / "b.mkv", lambda n, packet: packet if n >= key else None)
        assert len(check(path, each_alone_and_in_clips).frames) == COUNT - 12

    @pytest.mark.parametrize("name", ["open_gop.ts", full("hevc_open_gop.ts")])
    def test_recordings_that_were_joined_and_change_their_size(self, tmp_path, name):
        parts = [
            write_video(tmp_path / name, 15, size, **ENCODINGS[name]).read_bytes()
            for size in ((48, 64), (64, 96))
        ]
        (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
        table = check(path, each_alone_and_in_clips)
        assert table.duration == pytest.approx(float(Fraction(len(table.frames), 10)))

    def test_parameters_that_change_once_and_are_not_repeated(self, tmp_path):
        parts = [
            write_video(tmp_path / f"{n}.mp4", 30, **x264(f"bframes=0:cabac={n}")) for n in (0, 1)
        ]
        with av.open(str(parts[1])) as container:
            header = container.streams.video[0].codec_context.extradata
        end = 8 + int.from_bytes(header[6:8])
        sets = b"\0\0" + header[6:end] + b"\0\0" + header[end + 1 :][: 2 + header[end + 2]]

        def with_sets(number, packet):
            changed = av.Packet(sets + bytes(packet)) if number == 30 else packet
            for name in ("pts", "dts", "time_base", "stream", "is_keyframe"):
                setattr(changed, name, getattr(packet, name))
            return changed

        table = check(remux(parts, tmp_path / "b.mp4", with_sets), each_alone_and_in_clips)
        assert table.keys_in(range(30, 60)).tolist() == [30]
