"""Finding users' files."""

import os
from collections.abc import Iterator

from feedline._errors import SpecError
from feedline._specs.explain import suggest
from feedline_service.roots import Roots, printable

_JUNK_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


def locate(path: str, roots: Roots) -> str:
    """The real place of a path that must exist."""
    real = roots.locate(path)
    if not os.path.exists(real):
        parent, hint = os.path.dirname(real), ""
        if os.path.isdir(parent) and real not in roots.folders:
            hint = suggest(os.path.basename(real), map(printable, os.listdir(parent)))
        hint = f"; {hint}" if hint.endswith("?") else ""
        raise SpecError(f"{path!r} does not exist (looked for {printable(real)}){hint}")
    return real


def entries(folder: str) -> tuple[list[os.DirEntry[str]], list[os.DirEntry[str]]]:
    """A folder's subfolders and files, each sorted by name, less hidden ones and system junk."""
    folders: list[os.DirEntry[str]] = []
    files: list[os.DirEntry[str]] = []
    try:
        with os.scandir(folder) as listing:
            for entry in sorted(listing, key=lambda entry: entry.name):
                if not entry.name.startswith(".") and entry.name.lower() not in _JUNK_NAMES:
                    (folders if entry.is_dir() else files).append(entry)
    except OSError as error:
        raise SpecError(f"cannot list {printable(folder)}: {error.strerror}") from None
    return folders, files


def walk(
    folder: str, roots: Roots, ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder of a tree with its files. Links are followed, within the roots and once."""
    real = roots.follow(folder)
    if real not in ancestors:
        folders, files = entries(folder)
        yield folder, files
        for subfolder in folders:
            yield from walk(subfolder.path, roots, ancestors | {real})


def size_of(file: os.DirEntry[str], roots: Roots) -> int:
    if file.is_symlink():
        roots.follow(file.path)
    try:
        # Not `file.stat()`, which would keep the result alive with the entry.
        return os.stat(file.path).st_size
    except OSError as error:
        raise SpecError(f"cannot read {printable(file.path)}: {error.strerror}") from None
