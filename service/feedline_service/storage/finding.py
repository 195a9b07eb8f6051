"""Finding users' files, by folders, globs and braces."""

import errno
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, takewhile

from braceexpand import braceexpand

from feedline._errors import SpecError
from feedline._specs.explain import suggest
from feedline_service.core.ledger import Ledger
from feedline_service.storage.roots import Roots, printable

_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{.*(,|\.\.)")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_MOST_EXPANDED = 1_000_000
_JUNK_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


def locate(path: str, roots: Roots) -> str:
    """The real place of a path that must exist."""
    real = roots.locate(path)
    if not roots.kind(real):
        parent, hint = os.path.dirname(real), ""
        if real not in roots.folders and roots.kind(parent) == "folder":
            hint = suggest(os.path.basename(real), map(printable, chain(*entries(parent, roots))))
        hint = f"; {hint}" if hint.endswith("?") else ""
        raise SpecError(f"{path!r} does not exist (looked for {printable(real)}){hint}")
    return real


def entries(folder: str, roots: Roots, ledger: Ledger | None = None) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders and files, less hidden ones and system junk."""
    folders: list[str] = []
    files: list[str] = []  # A million DirEntry objects would take 230 MB.
    try:
        for name, is_folder in roots.listing(folder):
            if not name.startswith(".") and name.lower() not in _JUNK_NAMES:
                (folders if is_folder else files).append(name)
            elif ledger:
                reason = f"{'folders' if is_folder else 'files'} that are hidden or the system's"
                ledger.leave_out(reason, printable(f"{folder}/{name}"))
    except OSError as error:
        raise SpecError(f"cannot list {printable(folder)}: {error.strerror}") from None
    folders.sort()
    files.sort()
    return folders, files


def walk(
    folder: str, roots: Roots, ledger: Ledger | None = None, ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, list[str]]]:
    """Each folder of a tree with its files. Links are followed, within the roots and once."""
    real = roots.follow(folder)
    if real not in ancestors:
        folders, files = entries(folder, roots, ledger)
        yield folder, files
        for subfolder in folders:
            yield from walk(os.path.join(folder, subfolder), roots, ledger, ancestors | {real})
    elif ledger:
        ledger.leave_out("links to a folder that they are in", printable(folder))


def size_of(path: str, roots: Roots) -> int:
    try:
        return roots.stat(path)[0]
    except OSError as error:
        raise SpecError(f"cannot read {printable(path)}: {error.strerror}") from None


def size_if_file(path: str, roots: Roots) -> int | None:
    """None only if there surely is no such file, since that is bad data and may be skipped."""
    try:
        size, is_file = roots.stat(path)
        return size if is_file else None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise SpecError(f"cannot read {printable(path)}: {error.strerror}") from None


def _fixed_part(path: str) -> str:
    """A path up to its first wildcard."""
    parts = list(takewhile(lambda part: not _WILDCARD.search(part), path.split("/")))
    return "/".join(parts) or ("/" if parts else ".")


def find_files(
    paths: Sequence[str], roots: Roots, is_data: Callable[[str], bool], ledger: Ledger
) -> list[tuple[str, str]]:
    """Gives each file's base path and its name below that.

    Each path is a file, a folder or a glob, and braces make several of it.
    `is_data` picks among a folder's files, by lower-case name. Numbers in names sort by value.
    """
    found: list[tuple[str, str]] = []
    for path in chain.from_iterable(_expanded(path, roots) for path in paths):
        base = path if roots.kind(roots.locate(path)) else _fixed_part(path)
        top = locate(base, roots)
        if roots.kind(top) == "file":
            found.append(os.path.split(path))
            continue
        if base == path:
            names = [os.path.relpath(file, top) for file in _data_in(top, roots, is_data, ledger)]
        else:
            matches = _matching(top, os.path.relpath(path, base).split("/"), roots)
            names = list({os.path.relpath(match, top) for match in matches})
        if not names:
            raise SpecError(
                f"found no files for this source in {path!r} (looked in {printable(top)})"
            )
        found += ((base, name) for name in sorted(names, key=_natural))
    return found


def _data_in(
    top: str, roots: Roots, is_data: Callable[[str], bool], ledger: Ledger
) -> Iterator[str]:
    for folder, names in walk(top, roots, ledger):
        for name in names:
            if is_data(name.lower()):
                yield f"{folder}/{name}"
            else:
                ledger.leave_out("files of another format", printable(f"{folder}/{name}"))


def _expanded(path: str, roots: Roots) -> list[str]:
    """`a-{00..02}` and `{a,b}` as a shell has them, unless something has that very name."""
    if not _BRACES.search(path) or _is_literal(path, roots):
        return [path]
    try:
        # The library lists each range before it gives the first path.
        widest = max((abs(int(a) - int(b)) for a, b in _RANGE.findall(path)), default=0)
        expansion = braceexpand(path, escape=False) if widest < _MOST_EXPANDED else ()
        paths = list(islice(expansion, _MOST_EXPANDED + 1))
    except ValueError:
        raise SpecError(f"the braces in {path!r} do not pair up") from None
    if not 0 < len(paths) <= _MOST_EXPANDED:
        raise SpecError(f"the braces in {path!r} make over {_MOST_EXPANDED:,} paths; use a glob")
    return paths


def _is_literal(path: str, roots: Roots) -> bool:
    """Whether the braces are part of a name that exists, be it a folder above a wildcard."""
    try:
        return any(
            _BRACES.search(each) and roots.kind(roots.locate(each))
            for each in {path, _fixed_part(path)}
        )
    except SpecError:  # Outside the roots as written, though what it stands for may be inside.
        return False


def _matching(folder: str, pattern: Sequence[str], roots: Roots) -> Iterator[str]:
    first, *rest = pattern
    if first == "**":
        for subfolder, _ in walk(folder, roots):
            yield from _matching(subfolder, rest or ["*"], roots)
        return
    folders, files = entries(folder, roots)
    for name in fnmatch.filter(folders if rest else files, first):
        yield from _matching(f"{folder}/{name}", rest, roots) if rest else [f"{folder}/{name}"]


def _natural(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
