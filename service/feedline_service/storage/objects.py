"""Object storage, seen as folders and files. Credentials come from the environment alone."""

import contextlib
import io
import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from datetime import timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO

from feedline._errors import UsageError
from feedline_service.core.failures import ChangedDataError
from feedline_service.storage.backend import Entry, Judge

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

ANY_URL = "://"
"""As a data root, allows all object storage."""

_URL = re.compile(r"([a-z][a-z0-9+]*://[^/]+)/*(.*)", re.DOTALL)
_FOLDERS_REMEMBERED = 1024


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


class Objects:
    def __init__(self) -> None:
        self._marks: dict[str, Future[object]] = {}

    def root(self, folder: str) -> str:
        _store_of(_split(folder)[0])  # That this kind can be used at all. It sends nothing.
        return self.real(folder)

    def real(self, path: str) -> str:
        address, key = _split(path)
        return address + posixpath.normpath(f"/{key}").rstrip("/")

    def kind(self, path: str) -> Entry:
        """Asks nothing about the folder above, which the credentials may not cover."""
        with _asking(path) as (store, key):
            if not key or next(iter(store.list(key, chunk_size=1)), None):
                return "folder"
            with contextlib.suppress(FileNotFoundError):
                return "file" if store.head(key) else None
        return None

    def listing(self, folder: str) -> Iterator[tuple[str, bool]]:
        return ((name, size is None) for name, size in _sizes_in(folder).items())

    def stat(self, path: str, follow: Callable[[str], str]) -> tuple[int, bool]:
        folder, _, name = path.rpartition("/")
        if (size := _sizes_in(folder).get(name)) is None:
            raise FileNotFoundError(2, "No such object")
        return size, True

    def modified_at(self, folder: str) -> float:
        return 0.0  # A folder is only the start of some keys.

    def mark(self, path: str) -> object:
        """Many samples of one shard share one request."""
        mine: Future[object] = Future()
        if (answer := self._marks.setdefault(path, mine)) is mine:
            try:
                with _asking(path) as (store, key):
                    facts = store.head(key)
                mine.set_result((facts["size"], facts["e_tag"], facts["last_modified"].timestamp()))
            except Exception as error:
                mine.set_exception(error)
        return answer.result()

    def forget_marks(self) -> None:
        self._marks.clear()

    def read(self, path: str, judge: Judge, offset: int, length: int | None) -> bytes:
        return _fetch(path, lambda facts: judge(path, facts["size"]), offset, length)

    def open(self, path: str, judge: Judge, read_ahead: int) -> BinaryIO:
        with _asking(path) as (store, key):
            facts = store.head(key)
        judge(path, facts["size"])
        return io.BufferedReader(_Ranges(path, facts), max(read_ahead, 1))


def _split(url: str) -> tuple[str, str]:
    if not (found := _URL.match(url)):
        raise ValueError(f"{url} is not a URL")
    return found[1], found[2]


@cache
def _store_of(address: str) -> "ObjectStore":
    try:
        from obstore.exceptions import BaseError
        from obstore.store import from_url
    except ModuleNotFoundError:
        raise UsageError(
            f"{address} needs Feedline's cloud extra; in a clone of Feedline, run: "
            'pip install ".[cloud]"'
        ) from None
    # obstore tries throttled and dropped requests again, here for less than a sample's deadline.
    backoff: Any = {
        "init_backoff": timedelta(seconds=0.05),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    }
    retries: Any = {"max_retries": 20, "retry_timeout": timedelta(seconds=10), "backoff": backoff}
    try:
        return from_url(address, retry_config=retries)
    except (BaseError, ValueError) as error:
        raise UsageError(f"cannot use {address}: {_gist(error)}") from None


@contextlib.contextmanager
def _asking(url: str) -> Iterator[tuple[Any, str]]:
    address, key = _split(url)
    store = _store_of(address)
    try:
        yield store, key
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object") from None
    except ChangedDataError:
        raise
    except Exception as error:
        raise OSError(5, _gist(error)) from None


def _gist(error: Exception) -> str:
    return " ".join(str(error).partition("Debug source")[0].split())


@lru_cache(maxsize=_FOLDERS_REMEMBERED)
def _sizes_in(url: str) -> dict[str, int | None]:
    """Each name's size, or None for a folder. Only indexers ask, and each lives for one scan."""
    with _asking(url) as (store, key):
        found = store.list_with_delimiter(key or None)  # Follows the pages.
    sizes = {each["path"]: each["size"] for each in found["objects"] if each["path"] != key}
    sizes |= dict.fromkeys(found["common_prefixes"])
    return {path.rpartition("/")[2]: size for path, size in sizes.items()}


def _fetch(
    url: str, check: Callable[["ObjectMeta"], None], offset: int, length: int | None
) -> bytes:
    if length == 0:
        return b""
    with _asking(url) as (store, key):
        answer = store.get(
            key, options=None if length is None else {"range": (offset, offset + length)}
        )
        check(answer.meta)
        return bytes(answer.bytes())


class _Ranges(io.RawIOBase):
    """An object as a file. Each read is a request, and all must meet the same version."""

    def __init__(self, url: str, facts: "ObjectMeta") -> None:
        self._url, self._size, self._tag, self._position = url, facts["size"], facts["e_tag"], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._size - self._position))
        buffer[:length] = _fetch(self._url, self._check, self._position, length)
        self._position += length
        return length

    def readall(self) -> bytes:
        """The inherited one would ask for 8 KiB at a time."""
        return self.read(max(0, self._size - self._position)) or b""

    def _check(self, facts: "ObjectMeta") -> None:
        if (facts["size"], facts["e_tag"]) != (self._size, self._tag):
            raise ChangedDataError("it was replaced while it was read")
