"""Object storage, seen as folders and files. Credentials come from the environment alone."""

import contextlib
import io
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from datetime import timedelta
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

from feedline._errors import UsageError
from feedline_service.core.failures import ChangedDataError, OutageError
from feedline_service.storage.backend import Entry, Judge
from feedline_service.storage.odd_keys import list_any_keys
from feedline_service.storage.outages import PATIENCE, gist

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

ANY_URL = "://"
"""As a data root, allows all object storage."""

_URL = re.compile(r"([a-z][a-z0-9+]*://[^/]+)/*(.*)", re.DOTALL)
_FOLDERS_REMEMBERED = 1024
_PAGE_SECONDS = 10.0
T = TypeVar("T")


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
        if _ask(path, _starts_a_key):
            return "folder"
        with contextlib.suppress(FileNotFoundError):
            return "file" if _head(path) else None
        return None

    def listing(self, folder: str) -> Iterator[tuple[str, bool]]:
        return ((name, size is None) for name, size in _folder(folder).sizes.items())

    def strays(self, folder: str) -> Sequence[str]:
        return _folder(folder).strays

    def stat(self, path: str, follow: Callable[[str], str]) -> tuple[int, bool]:
        folder, _, name = path.rpartition("/")
        if (size := _folder(folder).sizes.get(name)) is None:
            raise FileNotFoundError(2, "No such object")
        return size, True

    def modified_at(self, folder: str) -> float:
        return 0.0  # A folder is only the start of some keys.

    def mark(self, path: str) -> object:
        """Many samples of one shard share one request."""
        mine: Future[object] = Future()
        if (answer := self._marks.setdefault(path, mine)) is mine:
            try:
                facts = _head(path)
                mine.set_result((facts["size"], facts["e_tag"], facts["last_modified"].timestamp()))
            except Exception as error:
                mine.set_exception(error)
        return answer.result()

    def forget_marks(self) -> None:
        self._marks.clear()

    def read(self, path: str, judge: Judge, offset: int, length: int | None) -> bytes:
        return _fetch(path, lambda facts: judge(path, facts["size"]), offset, length)

    def open(self, path: str, judge: Judge, read_ahead: int) -> BinaryIO:
        facts = _head(path)
        judge(path, facts["size"])
        return io.BufferedReader(_Ranges(path, facts), max(read_ahead, 1))


def _split(url: str) -> tuple[str, str]:
    if not (found := _URL.match(url)):
        raise ValueError(f"{url} is not a URL")
    return found[1], found[2]


@cache
def _store_of(address: str, page_seconds: float = 0) -> "ObjectStore":
    """obstore itself tries again only a listing's pages, which could not be asked for singly."""
    try:
        import obstore  # The package first: threads that begin with its parts can deadlock.
        from obstore.exceptions import BaseError
    except ModuleNotFoundError:
        raise UsageError(
            f"{address} needs Feedline's cloud extra; in a clone of Feedline, run: "
            'pip install ".[cloud]"'
        ) from None
    backoff = {
        "init_backoff": timedelta(seconds=0.05),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    }
    timeout = timedelta(seconds=page_seconds)
    retries: Any = {"max_retries": 20, "retry_timeout": timeout, "backoff": backoff}
    try:
        return obstore.store.from_url(address, retry_config=retries)
    except (BaseError, ValueError) as error:
        raise UsageError(f"cannot use {address}: {gist(error)}") from None


def _ask(url: str, request: Callable[[Any, str], T], *, has_pages: bool = False) -> T:
    """`request` takes the store and the key."""
    address, key = _split(url)
    page_seconds = min(_PAGE_SECONDS, PATIENCE.retry_seconds) if has_pages else 0
    store = _store_of(address, page_seconds)
    try:
        return PATIENCE.ask(address, lambda: request(store, key))
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object") from None
    except (ChangedDataError, OutageError):
        raise
    except Exception as error:
        raise OSError(5, gist(error)) from None


def _head(url: str) -> "ObjectMeta":
    facts: ObjectMeta = _ask(url, lambda store, key: store.head(key))
    return facts


def _starts_a_key(store: Any, key: str) -> bool:
    from obstore.exceptions import InvalidPathError

    try:
        return not key or bool(next(iter(store.list(key, chunk_size=1)), None))
    except InvalidPathError:
        return True


class _Folder(NamedTuple):
    sizes: dict[str, int | None]
    """By name, with None for a folder."""
    strays: list[str]


@lru_cache(maxsize=_FOLDERS_REMEMBERED)
def _folder(url: str) -> _Folder:
    """Only indexers ask, and each lives for one scan."""
    address, own = _split(url)
    files, folders, strays = _ask(url, partial(_list, address), has_pages=True)
    # An empty object that is named as a folder only marks it.
    strays += (key for key in (own, *folders) if files.get(key))
    sizes = {key: size for key, size in files.items() if key != own} | dict.fromkeys(folders)
    names = {key.rpartition("/")[2]: size for key, size in sizes.items()}
    return _Folder(names, [f"{address}/{key}" for key in strays])


def _list(address: str, store: Any, key: str) -> tuple[dict[str, int], list[str], list[str]]:
    from obstore.exceptions import InvalidPathError

    scheme, _, bucket = address.partition("://")
    is_s3 = scheme in ("s3", "s3a")
    try:
        found = store.list_with_delimiter(key or None)  # Follows the pages.
    except InvalidPathError as error:
        if is_s3:
            return list_any_keys(bucket, key)
        raise OSError(f"{gist(error)}; rename or remove it") from None
    if is_s3 and "" in found["common_prefixes"]:  # Of keys that begin with a slash.
        return list_any_keys(bucket, key)
    return {each["path"]: each["size"] for each in found["objects"]}, found["common_prefixes"], []


def _fetch(
    url: str, check: Callable[["ObjectMeta"], None], offset: int, length: int | None
) -> bytes:
    def get(store: Any, key: str) -> bytes:
        answer = store.get(
            key, options=None if length is None else {"range": (offset, offset + length)}
        )
        check(answer.meta)
        return bytes(answer.bytes())

    return b"" if length == 0 else _ask(url, get)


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
