"""Every format gives the reference's samples, in whole or in part, or else is a bad sample."""

import contextlib
import io
import re
import subprocess
import sys
import tracemalloc
import wave
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from feedline import DataError, ops
from feedline_service.core.failures import BadSampleError
from feedline_service.core.limits import Limits
from feedline_service.media.audio.segment import Segment
from feedline_service.media.audio.waveforms import Undecoded, seconds_of
from feedline_service.storage.extents import WholeFile
from feedline_service.storage.roots import Roots
from support.data import frozen, reference_data, write
from support.recordings import by_ffmpeg, by_libsndfile, encoded, heard, muxed, voice
from support.tiers import examples
from support.videos import write_video

RATE = 16_000
STEREO = voice(4 * RATE + 123, channels=2)
LOSSLESS = [
    *(("WAV", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    *(("WAV", each) for each in ("ULAW", "ALAW")),
    *((each, "PCM_16") for each in ("WAVEX", "RF64", "AIFF", "NIST", "FLAC")),
    ("NIST", "ULAW"),
    ("FLAC", "PCM_24"),
]
LOSSY = [("WAV", "MS_ADPCM"), ("WAV", "IMA_ADPCM"), ("OGG", "VORBIS"), ("OGG", "OPUS")]
LOSSY += [("MP3", "MPEG_LAYER_III")]
TRACKS = [("mp4", "aac"), ("ipod", "alac"), ("webm", "libopus"), ("adts", "aac"), ("ogg", "flac")]
TRACKS += [("matroska", "pcm_s16le"), ("mpegts", "mp2"), ("avi", "pcm_u8")]


@cache
def file_of(format, subtype):
    if format.isupper():
        return encoded(STEREO, RATE, format, subtype)
    return muxed(STEREO, RATE, format, subtype)


@cache
def whole(*kind):
    return heard(file_of(*kind), mono=False)


@pytest.mark.parametrize("kind", [*LOSSLESS, *LOSSY], ids=str)
def test_it_gives_libsndfiles_samples(kind):
    expected = by_libsndfile(file_of(*kind))
    if kind[0] == "MP3":  # soundfile seeks to the start first, after which mpg123 rounds otherwise.
        np.testing.assert_allclose(whole(*kind), expected, atol=1e-6)
    else:
        assert frozen(whole(*kind)) == frozen(expected)
    assert frozen(heard(file_of(*kind))) == frozen(whole(*kind).mean(axis=0))
    assert seconds_of(file_of(*kind), Limits()) == expected.shape[1] / RATE


def test_pcm_is_scaled_by_its_range_and_gsm_is_read_without_seeking():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.array([-32768, 0, 16384], "<i2").tobytes())
    assert heard(file.getvalue()).tolist() == [-1, 0, 0.5]
    gsm = encoded(STEREO[:1], 8000, "WAV", "GSM610")
    expected = soundfile.read(io.BytesIO(gsm), 40_000, dtype="float32")[0]
    assert frozen(heard(Segment(gsm, 3, 2))) == frozen(expected[24_000:])


@pytest.mark.parametrize("kind", TRACKS, ids=str)
def test_a_track_has_ffmpegs_samples(kind):
    ours, expected = whole(*kind), by_ffmpeg(file_of(*kind))
    # An MP4's header says where the encoder's padding begins.
    length = STEREO.shape[1] if kind == ("mp4", "aac") else expected.shape[1]
    assert ours.shape[1] == pytest.approx(length, abs=16)
    assert frozen(ours) == frozen(expected[:, : ours.shape[1]].clip(-1, 1))


@pytest.mark.parametrize("kind", [*LOSSLESS, *LOSSY, *TRACKS], ids=str)
def test_a_segment_is_that_part_of_the_whole(kind):
    rate = 48_000 if "libopus" in kind else RATE
    for start, seconds in ((0, 0.25), (0.5, 1), (2.25, 0.5), (3.875, 0.125)):
        part = heard(Segment(file_of(*kind), start, seconds, (1,)))
        expected = whole(*kind)[1, int(start * rate) : int((start + seconds) * rate)]
        if kind in LOSSLESS:
            assert frozen(part) == frozen(expected)
        elif "webm" in kind:  # It keeps its times in milliseconds.
            errors = (abs(np.roll(part, by) - expected)[48:-48].max() for by in range(-48, 49))
            assert min(errors) < 1e-3
        else:  # AAC makes up noise as it goes.
            np.testing.assert_allclose(part, expected, atol=0.05 if kind == TRACKS[0] else 1e-5)


@pytest.mark.parametrize("kind", [*LOSSLESS, *LOSSY, *TRACKS], ids=str)
def test_a_file_that_is_left_unread_gives_the_same(kind, tmp_path):
    path = write(tmp_path / "sound", data := file_of(*kind))
    stored = WholeFile(Roots.of([tmp_path]), str(path), len(data))
    for times in ((), (1.5, 2.5)):
        assert frozen(heard(Segment(stored, *times))) == frozen(heard(Segment(data, *times)))


@examples(100)
@given(
    st.sampled_from([*LOSSLESS, *LOSSY]),
    st.floats(0.001, 5),
    st.sampled_from([None, RATE, 8000]),
    st.integers(0, 99),
)
def test_a_crop_has_the_same_samples_whether_or_not_all_is_decoded(kind, seconds, rate, seed):
    file, crop = file_of(*kind), ops.CropAudio(seconds)
    fused = heard(file, ops.Compose([]), crop, sample_rate=rate, seed=seed)
    apart = heard(file, ops.RandomGain(0), crop, sample_rate=rate, seed=seed)
    assert frozen(fused) == frozen(apart)


@pytest.mark.parametrize(
    ("times", "by_nemo", "bounds"),
    [
        ((0.10004, 0.20004), False, (1601, 4802)),
        ((0.10004, 0.20004), True, (1600, 4800)),
        ((0, 4.0), True, (0, None)),  # Its duration, rounded.
        ((0, 4.0), False, (0, 64_000)),
        ((0, 3.9), True, (0, 62_400)),
        ((3.5, 0.9), False, (56_000, None)),
    ],
)
def test_times_become_samples_as_each_toolkit_has_it(times, by_nemo, bounds):
    part = heard(Segment(file_of("FLAC", "PCM_16"), *times, (), by_nemo), mono=False)
    assert frozen(part) == frozen(whole("FLAC", "PCM_16")[:, slice(*bounds)])


@pytest.mark.parametrize("kind", [("WAV", "PCM_16"), ("webm", "libopus"), ("adts", "aac")], ids=str)
@pytest.mark.parametrize(
    ("segment", "complaint"),
    [((3, 2), "ends by 4"), ((9, 1), "ends by|no samples"), ((0, 1, (2,)), "2 channel")],
)
def test_a_segment_that_the_file_lacks_is_bad(kind, segment, complaint):
    with pytest.raises(DataError, match=complaint):
        heard(Segment(file_of(*kind), *segment))


@pytest.mark.parametrize("kind", [*LOSSLESS, *LOSSY, *TRACKS[:3], *TRACKS[4:6], TRACKS[7]], ids=str)
@pytest.mark.parametrize("kept", [0.6, 0.999, 0.001])
def test_a_cut_file_is_bad_whatever_part_is_wanted(kind, kept):
    cut = (data := file_of(*kind))[: int(len(data) * kept)]
    if kind[0] in ("mp4", "ipod") and kept == 0.999:
        cut = data[:-200]  # Its last bytes only name the encoder.
    for value, more in ((cut, []), (cut, [ops.CropAudio(0.1, "start")]), (Segment(cut, 0, 1), [])):
        with pytest.raises(DataError, match=r"cut short|is no audio|damaged"):
            heard(value, *more)


@pytest.mark.parametrize("kind", [("FLAC", "PCM_16"), *LOSSY[2:]], ids=str)
def test_a_hole_is_damage(kind):
    data = bytearray(file_of(*kind))
    data[len(data) // 2 : len(data) // 2 + 900] = bytes(900)
    with pytest.raises(DataError, match="damaged"):
        heard(bytes(data))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "is empty"),
        (encoded(STEREO[:, :0]), "is empty"),
        (b"<html>Not found</html>", "no audio.*<html>"),
        (b"#EXTM3U\nhttp://127.0.0.1:9/a.mp3\n", "no audio"),
        (b"\xff\xfeU\0T\0F\0" * 99, "no audio"),
        (encoded(np.full((1, 9), np.nan), subtype="FLOAT"), "not numbers"),
        (file_of("MP3", "MPEG_LAYER_III") * 2, "joins several MP3"),
        (bytes(10).join([file_of("MP3", "MPEG_LAYER_III")] * 2), "joins several MP3"),
        (file_of("OGG", "VORBIS") * 2, "joins several Ogg"),
        (file_of("FLAC", "PCM_16") * 2, "joins several FLAC"),
        (encoded(STEREO[:, :0]) + bytes(9999), "never finished"),
        (file_of("OGG", "OPUS") + encoded(STEREO, RATE, "OGG", "OPUS"), "joins several Ogg"),
        (file_of("NIST", "PCM_16").replace(b"-s3 pcm", b"-s11 pcm,shorten", 1), "sph2pipe"),
    ],
    ids=range(13),
)
def test_what_is_no_recording_is_named(data, complaint):
    with pytest.raises(DataError, match=complaint):
        heard(data)


@pytest.mark.parametrize("kind", [*LOSSY[2:4], TRACKS[4]], ids=str)
def test_a_damaged_ogg_page_never_moves_what_follows(kind):
    data = file_of(*kind)
    starts = [found.start() for found in re.finditer(b"OggS\0", data)][2:]
    assert len(starts) > 2
    for start, end in pairwise([*starts, len(data)]):
        flipped = data[: end - 1] + bytes([data[end - 1] ^ 1]) + data[end:]
        for damaged in [flipped, *[data[:start] + data[end:]] * (start in starts[1:-1])]:
            with pytest.raises(DataError, match="damaged"):
                heard(damaged)
            for second in range(4):
                with contextlib.suppress(DataError):
                    part = heard(Segment(damaged, second, 0.5))
                    assert frozen(part) == frozen(heard(Segment(data, second, 0.5)))


@pytest.mark.parametrize("kind", [LOSSLESS[1], *LOSSLESS[10:13], *LOSSY[2:], TRACKS[3]], ids=str)
def test_tags_around_a_file_change_nothing(kind):
    picture = b"ID3\4\0\0\0\x04\0\0" + bytes(1 << 16)
    padding = bytes(2000) if kind[0] == "MP3" else b""
    tagged = 2 * picture + padding + file_of(*kind)
    tagged += b"TAG".ljust(128, b"x") * (kind[0] in ("MP3", "OGG", "FLAC", "WAV"))
    assert frozen(heard(tagged, mono=False)) == frozen(whole(*kind))


def test_mp3_within_a_wav():
    data = muxed(STEREO, RATE, "wav", "libmp3lame")
    np.testing.assert_allclose(heard(data, mono=False), by_ffmpeg(data), atol=1e-4)


def test_a_video_with_no_sound_is_bad(tmp_path):
    with pytest.raises(DataError, match="it has no audio"):
        heard(write_video(tmp_path / "silent.mp4", 2))


def test_files_that_were_written_to_a_pipe_are_whole():
    wav, flac = bytearray(file_of("WAV", "PCM_16")), bytearray(file_of("FLAC", "PCM_16"))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    flac[22:26] = bytes(4)
    assert frozen(heard(bytes(wav), mono=False)) == frozen(whole("WAV", "PCM_16"))
    assert frozen(heard(bytes(flac), mono=False)) == frozen(whole("FLAC", "PCM_16"))
    assert seconds_of(bytes(flac), Limits()) == STEREO.shape[1] / RATE


@pytest.mark.parametrize("loud_part", [slice(0, RATE), slice(-RATE, None)], ids=["first", "last"])
def test_an_mp3_that_does_not_count_its_frames_is_heard_to_its_end(loud_part):
    samples = STEREO * 0
    samples[:, loud_part] = np.random.default_rng(0).uniform(-0.3, 0.3, RATE)
    counted = encoded(samples, RATE, "MP3")
    bare = counted[counted.index(counted[:2], 200) :]
    assert b"Xing" in counted
    assert b"Xing" not in bare
    tagged = b"ID3\4\0\0\0\0\0\x10" + bytes(16) + bare + b"TAG".ljust(128, b"x")
    ours, expected = heard(tagged, mono=False), by_ffmpeg(bare)
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    part = heard(Segment(tagged, 3.5, 0.5, (0,)))
    np.testing.assert_allclose(part, expected[0, 56_000:64_000], atol=1e-4)
    with pytest.raises(DataError, match="cut short"):
        heard(bare[:-9])


def test_a_header_that_claims_hours_takes_no_memory():
    claiming = bytearray(file_of("FLAC", "PCM_16"))
    claiming[22:26] = (5 * 3600 * RATE).to_bytes(4)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"18,000 seconds.*--max-audio-seconds"):
            heard(bytes(claiming))
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [("WAV", "PCM_16"), ("adts", "aac")], ids=str)
@pytest.mark.parametrize("limit", [{"max_audio_seconds": 3}, {"max_sample_bytes": 400_000}])
def test_limits_hold_for_what_is_decoded_and_not_for_the_rest(kind, limit):
    limits, file = Limits(**limit), file_of(*kind)
    with pytest.raises(BadSampleError, match=next(iter(limit)).replace("_", "-")):
        Undecoded.of(file, limits, None, True).compute()
    assert len(Undecoded.of(Segment(file, 1, 2), limits, None, True).compute()) == 2 * RATE


def test_resampling_keeps_a_tone_and_drops_what_cannot_be_held():
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)

    file = encoded((tone(440, 44_100) + tone(11_000, 44_100))[None], 44_100, subtype="FLOAT")
    ours = heard(file, sample_rate=RATE)
    np.testing.assert_allclose(ours[300:-300], tone(440, RATE)[300:-300], atol=1e-4)


def test_overshoot_is_clipped_unless_the_file_holds_it():
    square = np.sign(STEREO[:1]) * 0.999
    assert abs(heard(encoded(square, RATE, "MP3"))).max() == 1
    assert abs(heard(encoded(square), sample_rate=22_050)).max() == 1
    assert abs(heard(encoded(np.sign(square) * 2, subtype="FLOAT"))).max() == 2
    with pytest.raises(UserWarning, match="far outside"):
        heard(encoded(square * 32_768, subtype="FLOAT"))


@pytest.mark.full
@pytest.mark.parametrize(("lacking", "extra"), [("av", "video"), ("soundfile", "audio")])
def test_a_missing_extra_is_named_and_is_no_bad_sample(lacking, extra):
    code = f"""import sys; sys.modules[{lacking!r}] = None
import feedline; feedline.ops.DecodeAudio()(sys.stdin.buffer.read())"""
    data = file_of("mp4", "aac")
    result = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True)
    assert "SpecError" in (complaint := result.stderr.decode().splitlines()[-1])
    assert f'pip install ".[{extra}]"' in complaint


@pytest.mark.full
def test_every_real_recording():
    folder, by_ffmpeg_only = reference_data("media/audio"), (".m4a", ".ogg")
    paths = [path for path in folder.iterdir() if "lhotse" not in path.name]
    assert len(paths) > 20
    for path in (path for path in paths if "empty" not in path.name):
        data = path.read_bytes()
        expected = (by_ffmpeg if path.suffix in by_ffmpeg_only else by_libsndfile)(data)
        if path.suffix in (".mp3", ".m4a"):
            np.testing.assert_allclose(heard(data, mono=False), expected.clip(-1, 1), atol=1e-6)
        else:
            assert frozen(heard(data, mono=False)) == frozen(expected), path
    for name in ("SOX5yA1l24A.mp4", "mmaction2_test.avi", "car-detection.mp4"):
        expected = by_ffmpeg(data := reference_data(f"media/video/{name}").read_bytes())
        ours = heard(data, mono=False)
        assert 0 <= expected.shape[1] - ours.shape[1] < 2048
        assert frozen(ours) == frozen(expected[:, : ours.shape[1]].clip(-1, 1))
