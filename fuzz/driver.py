"""What the fuzzers share."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import atheris


def fuzz(check: Callable[[bytes], None], seeds: Iterable[bytes]) -> None:
    """The first argument is a corpus, which gets the seeds, or one input to try again."""
    if (corpus := Path(sys.argv[1])).is_dir():
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
