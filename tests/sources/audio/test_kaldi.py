"""Kaldi's data folders."""

import pytest
from numpy.testing import assert_array_equal

from feedline import DataError
from feedline.sources import AudioManifest
from feedline_service.core.failures import BadSampleError
from feedline_service.sources.audio.durations import LONGEST, STATED
from support.audio_sources import RATE, encoded, heard, noise, write_kaldi
from support.data import write
from support.scans import indexed, read_all, reader_of

A, B = noise(6), noise(2, channels=2, seed=1)
FILES = {
    "recordings": "b my b.flac\na a.wav\nspare a.wav\n",
    "segments": "u2 a 2.3 5.3\nu1 b 0.5 -1 1\n",
    "text": "u1\nu0 lost\nu2 one  two\n",
    "utt2spk": "u1 ann\nu2 bo\n",
}


@pytest.fixture
def top(tmp_path):
    write(tmp_path / "data/a.wav", encoded(A))
    write(tmp_path / "data/my b.flac", encoded(B, "FLAC"))
    return tmp_path / "data"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
        lambda text: "\n".join(line.replace(" ", "\t", 1) for line in text.splitlines()),
    ],
)
def test_segments_are_joined_to_their_recordings_and_texts_in_any_order(top, saved):
    write_kaldi(top, **{name: saved(text) for name, text in FILES.items()})
    first, second = read_all(AudioManifest(top, ["text", "speaker", "id"]))
    assert_array_equal(heard(first.pop("audio")), A[:, 18400:42400])
    assert_array_equal(heard(second.pop("audio")), B[1:, RATE // 2 :])
    assert first == {"text": "one  two", "speaker": "bo", "id": "u2"}
    assert second == {"text": "", "speaker": "ann", "id": "u1"}


def test_what_is_not_used_is_counted_and_nothing_else_is_kept(top, tmp_path):
    write_kaldi(write_kaldi(top, **FILES) / "split2/1", "a ../../a.wav\n")
    write(top / "notes.json", "{}")
    (tmp_path / "index").mkdir()
    reader = indexed(AudioManifest(top), tmp_path / "index")
    about = reader.index.summary.about
    assert (len(reader), list(reader.index.summary.fields)) == (2, ["audio", "text"])
    assert about["left_out"]["recordings that no segment names"] == 1
    assert about["left_out_examples"]["transcripts of no utterance"] == [f"{top}/text, line 2"]
    assert reader.name(1) == f"{top}/segments, line 2, my b.flac"
    assert not list(tmp_path.glob("index/kaldi*"))
    assert len(reader_of(AudioManifest(top / "wav.scp", limit=1))) == 1


def test_without_segments_each_recording_is_an_utterance(top):
    source = AudioManifest(write_kaldi(top, "a a.wav\nb my b.flac\n") / "wav.scp")
    assert reader_of(source).indexed_measures(STATED) is None
    write(top / "utt2dur", "a 5.9\nb 2\n")
    assert reader_of(source).indexed_measures(STATED).tolist() == [5.9, 2]
    assert reader_of(source).indexed_measures(LONGEST) is None
    for sample, expected in zip(read_all(source), [A, B], strict=True):
        assert list(sample) == ["audio"]
        assert_array_equal(heard(sample["audio"]), expected)


def test_a_segments_duration_is_what_a_person_would_work_out(top):
    write_kaldi(top, "a a.wav\n", segments="u a 0.1 0.4\n")
    assert reader_of(AudioManifest(top)).indexed_measures(STATED).tolist() == [0.3]


def test_a_command_is_refused_and_not_run(top):
    write_kaldi(top, f"a a.wav\nb touch {top}/ran |\n")
    with pytest.raises(DataError, match=r"wav\.scp, line 2 is a command.*: touch .*/ran \|"):
        reader_of(AudioManifest(top), skips=True)
    assert not (top / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"recordings": "a all.ark:1234\n"}, r"wav\.scp, line 1 points into a Kaldi archive"),
        ({"text": "u1 a\nu2 b\nu1 c\n"}, "text, line 3 has the id 'u1' again"),
        ({"text": b"u1 caf\xe9\n"}, "text, line 1: it is not UTF-8"),
        ({"text": "a whole\n"}, "no line of .*text begins with an id from .*segments"),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_refused(top, changes, reason):
    with pytest.raises(DataError, match=reason):
        reader_of(AudioManifest(write_kaldi(top, **FILES | changes)))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("u1 a 1", "it has 3 columns"),
        ("u1 a 1,5 2", "its start is '1,5'"),
        ("u1 a 1 nan", "its end is 'nan'"),
        ("u1 a 2 1", "not after its start"),
        ("u1 b 0 1 A", "its channel is 'A'"),
        ("u1 A 0 1", "gives no file for 'A'"),
        ("u3 a 0 1", "text has no line for 'u3'"),
    ],
)
def test_a_bad_segment_is_a_bad_sample_with_a_warning(top, line, reason):
    source = AudioManifest(write_kaldi(top, **FILES | {"segments": f"u2 a 0 1\n{line}\n"}))
    assert "segments, line 2: " in reader_of(source).index.summary.about["warnings"][0]
    with pytest.raises(BadSampleError, match=reason):
        read_all(source)
