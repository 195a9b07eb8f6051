"""Datasets that are like well-known ones, cut from a little speech."""

import contextlib
import io
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from contenders.audio.recipe import MANIFEST
from harness import CORES

# Encoding is slow, so the other files are copies. No contender keeps anything of a file's samples.
DISTINCT = 200


@dataclass(frozen=True)
class Corpus:
    title: str
    rate: int
    files: int
    seconds: dict[float, float]
    """The length that each share of the files stays under."""
    encoding: dict[str, object]
    """soundfile's settings."""


CORPORA = {
    "flac": Corpus(
        "16 kHz FLAC",
        16_000,
        1600,
        {0: 2, 0.1: 5, 0.25: 11.5, 0.5: 13.8, 1: 16},
        {"format": "FLAC", "subtype": "PCM_16"},
    ),
    "mp3": Corpus(
        "48 kHz MP3",
        48_000,
        2400,
        {0: 3, 0.5: 5, 1: 8},
        # The levels run from 320 kbit/s down to 32, and this one is 64.
        {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 256 / 288},
    ),
}


@contextlib.contextmanager
def written(corpus: Corpus, speech: Sequence[Path]) -> Iterator[str]:
    """A folder of utterances, with NeMo's manifest of them."""
    utterances = _utterances(corpus, np.concatenate([mono(file, corpus.rate) for file in speech]))
    with ThreadPoolExecutor(CORES) as pool:
        encoded = list(pool.map(lambda samples: _encoded(corpus, samples), utterances))
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, MANIFEST).open("w") as manifest:
            for number in range(corpus.files):
                file = Path(scratch, f"{number:05}.{corpus.encoding['format']}".lower())
                file.write_bytes(encoded[number % DISTINCT])
                seconds = len(utterances[number % DISTINCT]) / corpus.rate
                print(json.dumps({"audio_filepath": str(file), "duration": seconds}), file=manifest)
        os.sync()  # Or the kernel would write them out during someone's turn.
        yield scratch


def mono(file: Path | str, rate: int) -> np.ndarray:
    samples, own_rate = soundfile.read(file, always_2d=True)
    return soxr.resample(samples.mean(axis=1), own_rate, rate, "VHQ").clip(-1, 1)


def _utterances(corpus: Corpus, speech: np.ndarray) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    seconds = np.interp(rng.random(DISTINCT), [*corpus.seconds], [*corpus.seconds.values()])
    counts, starts = (seconds * corpus.rate).astype(int), rng.integers(len(speech), size=DISTINCT)
    return [
        speech.take(np.arange(start, start + count), mode="wrap")
        for start, count in zip(starts, counts, strict=True)
    ]


def _encoded(corpus: Corpus, samples: np.ndarray) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, corpus.rate, **corpus.encoding)
    return file.getvalue()
