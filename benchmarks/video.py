"""Clips from video files: Feedline against torchcodec, decord, PyAV and DALI, on the same 2 cores.

Each makes shuffled batches of 8 float clips: 16 frames at stride 4 from a random start, with one
random resized crop to 224 and one flip. A clip of each contender is first compared with a plain
decoding of its file. The rows are:

  kinetics     H.264 with B-frames, from the files that --kinetics names
  keyframe     the same with Feedline's `start: keyframe`, against the same peers
  first-epoch  the same while every file is new to Feedline
  files        each file of the folder on its own

`make peers` installs the peers. torchcodec also needs FFmpeg's shared libraries, from Debian's
`ffmpeg` or conda-forge's. Those of the release that PyAV bundles make the fairest race:

  micromamba create -p .venv-ffmpeg -c conda-forge ffmpeg=8
  python benchmarks/video.py videos --ffmpeg .venv-ffmpeg/lib --kinetics a.mp4 b.mp4
"""

import argparse
import signal
import sys
from pathlib import Path

from contest.arena import say
from contest.isolation import restart_with_loopback_only
from contest.video import races, tables
from contest.video.arena import OURS, PEERS, VideoArena, VideoRace
from harness import pin_cores

PROJECT = Path(__file__).resolve().parents[1]
# The rows that share the Kinetics files, and Feedline's lines in each.
LINES = {
    "kinetics": ["feedline", "tcp"],
    "keyframe": ["keyframe"],
    "first-epoch": [races.FIRST_EPOCH],
}
ROWS = [*LINES, "files"]
SUFFIXES = {".avi", ".mkv", ".mov", ".mp4", ".webm"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, help="a folder of videos")
    add("--kinetics", nargs="+", default=[], metavar="NAME", help="files in that folder")
    add("--files", nargs="+", metavar="NAME", help="for the row `files`; all by default")
    add("--rows", nargs="+", choices=ROWS, default=ROWS)
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--rounds", type=int, default=5)
    add("--file-rounds", type=int, default=3, help="for the row `files`")
    add("--seconds", type=float, default=3, help="the length of one run; a third of it in `files`")
    add("--trials", action="store_true", help="try each peer's other set-ups on each row")
    add("--ffmpeg", type=Path, help="a folder of FFmpeg's libraries, if not the system's")
    add("--venvs", type=Path, default=PROJECT, help="the folder that has the peers' environment")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if not options.kinetics and LINES.keys() & options.rows:
        parser.error("name some H.264 files with --kinetics, or ask only for `--rows files`")
    if min(options.rounds, options.file_rounds) < 1:
        parser.error("it needs at least 1 round")
    options.files = options.files or sorted(
        file.name for file in options.data.iterdir() if file.suffix.lower() in SUFFIXES
    )
    for name in [*options.kinetics, *options.files]:
        if not (options.data / name).is_file():
            parser.error(f"{options.data} has no {name}")
    return options


def measure(arena: VideoArena, options: argparse.Namespace) -> dict[str, VideoRace]:
    """Prints each table as soon as it is known."""
    together, alone = {}, {}
    if ours := [name for row in LINES if row in options.rows for name in LINES[row]]:
        say("== kinetics")
        videos = [options.data / name for name in options.kinetics]
        together["kinetics"] = races.kinetics(arena, videos, ours)
        print(tables.kinetics_table(together["kinetics"]), end="\n\n", flush=True)
    if "files" in options.rows:
        for name in options.files:
            say(f"== {name}")
            alone[name] = races.one_file(arena, options.data / name)
        print(tables.files_table(alone, options.peers))
    return together | alone


if __name__ == "__main__":
    options = parse()
    restart_with_loopback_only()
    pin_cores()
    # A suspended contender cannot notice that this process has gone, so it must be ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with VideoArena(options, {}) as arena:
        found = measure(arena, options)
    if wrong := [
        row for row, race in found.items() if OURS.keys() & {*race.failures, *race.unlike}
    ]:
        sys.exit(f"Feedline failed, or gave other pixels, on: {' '.join(wrong)}")
