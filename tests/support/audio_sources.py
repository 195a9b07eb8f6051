"""Recordings of known samples, and the manifests that list them."""

import io
import json

import numpy as np
import soundfile

from feedline_service.core.limits import Limits
from feedline_service.media.audio.waveforms import Undecoded
from support.data import write

RATE = 8000
_SENTENCES = ["home is behind", "the world ahead", "and there are many paths to tread"]


def noise(seconds, channels=1, seed=0, rate=RATE):
    """Float32 `[channels, samples]` that 16 bits hold exactly. No two stretches are alike."""
    whole = np.random.default_rng(seed).integers(-9000, 9000, (channels, round(seconds * rate)))
    return (whole / 32768).astype(np.float32)


def encoded(samples, format="WAV", rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, (samples.T * 32768).astype(np.int16), rate, format=format)
    return file.getvalue()


def heard(value):
    """The samples that a field's file or segment stands for."""
    return Undecoded.of(value, Limits(), None, mono=False).compute()


def write_lines(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows))


def cut(path, start=0, duration=1, said=(), channels=(0,), **changes):
    """As Lhotse writes one. `said` has each supervision's start, duration and text."""
    source = {"type": "file", "channels": list(channels), "source": path}
    supervisions = [
        {"id": f"s{n}", "recording_id": "r", "start": at, "duration": length, "text": text}
        for n, (at, length, text) in enumerate(said)
    ]
    return {
        "id": f"cut-{start}",
        "start": start,
        "duration": duration,
        "channel": 0,
        "supervisions": supervisions,
        "recording": {"id": "r", "sources": [source], "sampling_rate": RATE},
        "type": "MonoCut",
    } | changes


def write_kaldi(folder, recordings, **others):
    for name, text in {"wav.scp": recordings, **others}.items():
        write(folder / name, text)
    return folder


def _hum(seconds, number):
    """At 16 kHz, with the overtones and the pauses of a voice."""
    times = np.arange(round(seconds * 16000)) / 16000
    voice = sum(np.sin(2 * np.pi * (110 + 7 * number) * n * times) / n for n in range(1, 6))
    return (0.2 * voice * np.sin(np.pi * 3 * times) ** 2)[None]


def write_doc_files(folder):
    rows = []
    for number in range(24):
        seconds, name = 1 + number * 5 % 13 / 4, f"utterances/{number:02}.flac"
        write(folder / name, encoded(_hum(seconds, number), "FLAC", 16000))
        text, speaker = _SENTENCES[number % 3], f"speaker{number % 4}"
        rows.append({"audio_filepath": name, "duration": seconds, "text": text, "speaker": speaker})
    write_lines(folder / "train.jsonl", rows)
    for number in range(3):
        samples = noise(2 + number, seed=number, rate=16000)
        write(folder / f"noise/{number}.wav", encoded(samples, rate=16000))
    for number, word in enumerate(["yes", "yes", "no"]):
        write(folder / f"commands/{word}/{number}.wav", encoded(_hum(1, number), rate=16000))
    write_kaldi(
        folder / "kaldi/train",
        "talk utterances/05.flac\n",
        segments="talk-1 talk 0.2 1.5\ntalk-2 talk 1.8 -1\n",
        text="talk-1 home is behind\ntalk-2 the world ahead\n",
        utt2spk="talk-1 ann\ntalk-2 bo\n",
    )
    write(folder / "common-voice/en/clips/0.mp3", encoded(_hum(1, 0), "MP3", 16000))
    write(
        folder / "common-voice/en/train.tsv",
        'client_id\tpath\tsentence\nab\t0.mp3\t"Go," I said.\n',
    )
