"""Indexing progress for a person at a terminal. tqdm would leave a thread in the trainer."""

import sys


def show_progress(found: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"indexing: {found:,} samples", end="\r", file=sys.stderr)
