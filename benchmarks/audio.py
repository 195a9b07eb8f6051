"""Speech to features: Feedline against Lhotse, torchaudio, transformers and DALI, on 2 cores.

Each decodes to 16 kHz, makes Whisper's 80 log-mel bands, applies SpecAugment, and pads utterances
of like length into shuffled batches of at most 200 seconds. Only real audio is counted. Each one's
features are first compared with a plain computation. The rows' files are cut from the given speech:

  flac  16 kHz FLAC of 2 to 16 seconds and mostly long, like LibriSpeech's
  mp3   48 kHz MP3 at 64 kbit/s, of 3 to 8 seconds, like Common Voice's

`make .venv-peers-audio/.installed` installs the peers. They may decode with torchcodec, which needs
FFmpeg's shared libraries, from Debian's `ffmpeg` or conda-forge's:

  micromamba create -p .venv-ffmpeg -c conda-forge ffmpeg=8
  python benchmarks/audio.py a.flac b.wav --ffmpeg .venv-ffmpeg/lib
"""

import argparse
import signal
import sys
from pathlib import Path

from contest.arena import say
from contest.audio import tables
from contest.audio.arena import OURS, PEERS, AudioArena, AudioRace
from contest.audio.corpora import CORPORA, written
from contest.isolation import restart_with_loopback_only
from harness import pin_cores

PROJECT = Path(__file__).resolve().parents[1]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("speech", nargs="+", type=Path, help="recordings that soundfile reads")
    add("--rows", nargs="+", choices=CORPORA, default=list(CORPORA))
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=2, help="the length of one run")
    add("--trials", action="store_true", help="try each peer's other set-ups on each row")
    add("--ffmpeg", type=Path, help="a folder of FFmpeg's libraries, if not the system's")
    add("--venvs", type=Path, default=PROJECT, help="the folder that has the peers' environment")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("it needs at least 1 round")
    for file in options.speech:
        if not file.is_file():
            parser.error(f"{file} is not a file")
    return options


def measure(arena: AudioArena, options: argparse.Namespace) -> dict[str, AudioRace]:
    """Prints each table as soon as it is known."""
    races = {}
    for corpus in map(CORPORA.get, options.rows):
        say(f"== {corpus.title}")
        with written(corpus, options.speech) as folder:
            races[corpus.title] = race = arena.race(folder, [*OURS, *options.peers])
        print(tables.rates_table(corpus.title, race), end="\n\n", flush=True)
    print(tables.targets_table(races))
    return races


if __name__ == "__main__":
    options = parse()
    restart_with_loopback_only()
    pin_cores()
    # A suspended contender cannot notice that this process has gone, so it must be ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with AudioArena(options, {}) as arena:
        found = measure(arena, options)
    if wrong := [
        row for row, race in found.items() if OURS.keys() & {*race.failures, *race.unlike}
    ]:
        sys.exit(f"Feedline failed, or gave other features, on: {', '.join(wrong)}")
