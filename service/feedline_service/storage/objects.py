"""Object storage, seen as folders and files. Credentials come from the environment alone."""

import contextlib
import io
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import Future
from datetime import timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO

from feedline._errors import UsageError
from feedline_service.core.failures import ChangedDataError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

ANY_URL = "://"
"""As a data root, allows every bucket."""

_URL = re.compile(r"([a-z][a-z0-9+]*://[^/]+)/*(.*)", re.DOTALL)
_FOLDERS_REMEMBERED = 1024
_READ_AHEAD_BYTES = 4 << 20
_marks: dict[str, Future[object]] = {}


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def normalized(url: str) -> str:
    """With no `..` left that could lead out of a root."""
    bucket, key = _split(url)
    return bucket + posixpath.normpath(f"/{key}").rstrip("/")


def _split(url: str) -> tuple[str, str]:
    if not (found := _URL.match(url)):
        raise ValueError(f"{url} is not a URL")
    return found[1], found[2]


def check(url: str) -> None:
    """That this kind of storage can be used at all. It sends nothing."""
    _store_of(_split(url)[0])


@cache
def _store_of(bucket: str) -> "ObjectStore":
    try:
        from obstore.exceptions import BaseError
        from obstore.store import from_url
    except ModuleNotFoundError:
        raise UsageError(
            f"{bucket} needs Feedline's cloud extra; in a clone of Feedline, run: "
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
        return from_url(bucket, retry_config=retries)
    except (BaseError, ValueError) as error:
        raise UsageError(f"cannot use {bucket}: {_gist(error)}") from None


@contextlib.contextmanager
def _asking(url: str) -> Iterator[tuple[Any, str]]:
    """Whatever goes wrong is an OSError, which is tried again and never makes a sample bad."""
    bucket, key = _split(url)
    store = _store_of(bucket)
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
def listing(url: str) -> dict[str, int | None]:
    """Each name's size, or None for a folder. Only indexers ask, and each lives for one scan."""
    with _asking(url) as (store, key):
        found = store.list_with_delimiter(key or None)  # Follows the pages.
    sizes = {each["path"]: each["size"] for each in found["objects"] if each["path"] != key}
    sizes |= dict.fromkeys(found["common_prefixes"])
    return {path.rpartition("/")[2]: size for path, size in sizes.items()}


def size(url: str) -> int:
    folder, _, name = url.rpartition("/")
    if (found := listing(folder).get(name)) is None:
        raise FileNotFoundError(2, "No such object")
    return found


def kind(url: str) -> str | None:
    """Asks nothing about the folder above, which the credentials may not cover."""
    with _asking(url) as (store, key):
        if not key or next(iter(store.list(key, chunk_size=1)), None):
            return "folder"
        with contextlib.suppress(FileNotFoundError):
            return "file" if store.head(key) else None
    return None


def mark(url: str) -> object:
    """What tells the object's versions apart. Many samples of one shard share one request."""
    mine: Future[object] = Future()
    if (answer := _marks.setdefault(url, mine)) is mine:
        try:
            with _asking(url) as (store, key):
                facts = store.head(key)
            mine.set_result((facts["size"], facts["e_tag"], facts["last_modified"].timestamp()))
        except Exception as error:
            mine.set_exception(error)
    return answer.result()


def forget_marks() -> None:
    """A worker asks again for each task."""
    _marks.clear()


def read(url: str, indexed_size: int | None, offset: int = 0, length: int | None = None) -> bytes:
    if length == 0:
        return b""
    with _asking(url) as (store, key):
        answer = store.get(
            key, options=None if length is None else {"range": (offset, offset + length)}
        )
        if indexed_size not in (None, size_now := answer.meta["size"]):
            raise ChangedDataError(
                f"it had {indexed_size:,} bytes when indexed and has {size_now:,} now"
            )
        return bytes(answer.bytes())


def open_object(url: str) -> BinaryIO:
    with _asking(url) as (store, key):
        return io.BufferedReader(_Ranges(url, store.head(key)["size"]), _READ_AHEAD_BYTES)


class _Ranges(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._size - self._position))
        buffer[:length] = read(self._url, self._size, self._position, length)
        self._position += length
        return length
