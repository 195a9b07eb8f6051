"""Lhotse's cuts, and Lhotse itself as the reference for them and for Kaldi's folders."""

import shutil

import pytest
from numpy.testing import assert_array_equal

from feedline import DataError, SpecError
from feedline.sources import AudioManifest
from feedline_service.core.failures import BadSampleError
from support.audio_sources import RATE, cut, encoded, heard, noise, write_kaldi, write_lines
from support.data import reference_data, write
from support.scans import read_all, reader_of

MONO, THREE = noise(3), noise(3, channels=3, seed=1)
APART = {
    "sources": [
        {"type": "file", "channels": [0], "source": "mono.wav"},
        {"type": "file", "channels": [1, 2, 3], "source": "three.flac"},
    ]
}


@pytest.fixture
def top(tmp_path):
    write(tmp_path / "mono.wav", encoded(MONO))
    write(tmp_path / "three.flac", encoded(THREE, "FLAC"))
    return tmp_path


def listing(top, *cuts, **options):
    return AudioManifest(write_lines(top / "cuts.jsonl", cuts), **options)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (cut("mono.wav", 0.00049, 0.00099, type="Cut"), MONO[:, 4:12]),
        (cut("three.flac", 1, channels=[0, 1, 2], channel=2), THREE[2:, RATE : 2 * RATE]),
        (cut("", recording=APART), MONO[:, :RATE]),
        (cut("", recording=APART, channel=2), THREE[1:2, :RATE]),
        (cut("", recording=APART, channel=[1, 3], type="MultiCut"), THREE[::2, :RATE]),
    ],
)
def test_a_cut_is_its_times_and_channels(top, row, expected):
    (sample,) = read_all(listing(top, row))
    assert list(sample) == ["audio"]
    assert_array_equal(heard(sample["audio"]), expected)


def test_texts_are_joined_in_order_of_start(top):
    said = [(0.5, 0.505, "two"), (1, 2, "later"), (-0.004, 0.4, "one"), (-3, 3, "earlier")]
    row = cut("mono.wav", 1, 1, [*said, (0.2, 0.1, "")])
    assert read_all(listing(top, row))[0]["text"] == "one two"
    with pytest.raises(BadSampleError, match="only some of its supervisions have text"):
        read_all(listing(top, cut("mono.wav", 1, 1, [*said, (0.2, 0.1, None)])))


@pytest.mark.parametrize("times", [(-0.3, 0.8), (0.5, 0.8), (-1, 3)])
def test_a_text_that_is_partly_outside_its_cut_is_not_given(top, times):
    row = cut("mono.wav", 1, 1, [(*times, "too long")])
    (warning,) = reader_of(listing(top, row)).index.summary.about["warnings"]
    assert "line 1: a supervision runs from" in warning
    with pytest.raises(BadSampleError, match="words that the audio lacks"):
        read_all(listing(top, row))
    assert len(read_all(listing(top, row, fields=["id"]))) == 1


def test_a_cut_has_a_speaker_only_if_all_its_supervisions_agree(top):
    row = cut("mono.wav", 0, 1, [(0, 0.5, "a"), (0.5, 0.5, "b")], custom={"snr": 2.5})
    for supervision, speaker in zip(row["supervisions"], "xy", strict=True):
        supervision |= {"speaker": speaker, "language": "en"}
    fields = {"language": {}, "speakers": "supervisions.speaker", "snr": "custom.snr"}
    (sample,) = read_all(listing(top, row, fields=fields))
    assert sample | {"audio": 0} == {
        "audio": 0,
        "language": "en",
        "speakers": ["x", "y"],
        "snr": 2.5,
    }
    with pytest.raises(SpecError, match="no key 'speaker'"):
        reader_of(listing(top, row, fields=["speaker"]))


def from_a(kind):
    return cut("", recording={"sources": [{"type": kind, "channels": [0], "source": "mono.wav"}]})


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"id": "m", "tracks": [], "type": "MixedCut"}, "a MixedCut is not"),
        ({"id": "p", "duration": 1, "type": "PaddingCut"}, "a PaddingCut is not"),
        (cut("", recording=APART | {"transforms": [{"name": "Speed"}]}), r"transforms \(Speed\)"),
        (cut("", recording=None), "has no recording"),
        (cut("", recording=APART, channel=[0, 1], type="MultiCut"), "channels are in 2 files"),
        *((from_a(kind), f"of the type '{kind}'") for kind in ("command", "url", "memory", "shar")),
        (APART | {"id": "r", "duration": 3}, "a Lhotse recording, not a cut"),
        (cut("", said=[(0, 1, "a")])["supervisions"][0], "a Lhotse supervision"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(top, row, reason):
    with pytest.raises(DataError, match=rf"cuts\.jsonl, line 2: .*{reason}"):
        reader_of(listing(top, cut("mono.wav"), row), skips=True)


def test_a_channel_that_the_recording_lacks_is_bad(top):
    with pytest.raises(BadSampleError, match="has no channel 4"):
        read_all(listing(top, cut("mono.wav"), cut("", recording=APART, channel=4)))


def assert_as_lhotse(path, cuts, **options):
    samples = read_all(AudioManifest(path, name_field="name", **options))
    assert [sample["name"] for sample in samples] == [each.id for each in cuts]
    for sample, each in zip(samples, cuts, strict=True):
        assert_array_equal(heard(sample["audio"]), each.load_audio())
        assert sample.get("text", "") == " ".join(said.text for said in each.supervisions)


@pytest.mark.full
def test_cuts_and_kaldi_folders_give_what_lhotse_loads(top):
    lhotse = pytest.importorskip("lhotse")
    whole = lhotse.Recording.from_file(top / "three.flac").to_cut()
    cuts = [whole, whole.with_channels([0, 2]), *whole.to_mono()]
    cuts = [
        each.truncate(offset=0.31234 * number, duration=0.70007).with_id(f"cut{number}")
        for number, each in enumerate(cuts)
    ]
    for name in ("cuts.json", "cuts.jsonl.gz"):
        lhotse.CutSet.from_cuts(cuts).to_file(top / name)
        assert_as_lhotse(top / name, cuts)

    folder = write_kaldi(
        top / "kaldi",
        f"r {top}/mono.wav\n",
        segments="a r 0.29 1.13\nb r 1.57 -1\n",
        text="a one  two\nb three\n",
        utt2spk="a x\nb y\n",
        reco2dur="r 3\n",
    )
    recordings, supervisions, _ = lhotse.load_kaldi_data_dir(folder, RATE)
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions).trim_to_supervisions()
    assert_as_lhotse(folder, list(cuts))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Your manifest was created")
@pytest.mark.parametrize("name", ["ami_cuts", "libri_cuts_no_feats", "ljspeech_cuts"])
def test_lhotses_own_manifests(tmp_path, monkeypatch, name):
    lhotse, real = pytest.importorskip("lhotse"), reference_data("media/audio")
    cuts = list(lhotse.load_manifest(manifest := real / f"lhotse_{name}.json"))[:1]
    with pytest.raises(SpecError, match=r"looked for .*media/audio/test/fixtures/.*unless root"):
        reader_of(AudioManifest(manifest))
    place = write(tmp_path / cuts[0].recording.sources[0].source, b"")
    shutil.copyfile(real / place.name, place)
    monkeypatch.chdir(tmp_path)
    assert_as_lhotse(manifest, cuts, root=tmp_path, limit=1)
