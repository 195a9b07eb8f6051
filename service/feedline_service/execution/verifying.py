"""Holds a stored index to its folder's name, which is the digest of all that is in it."""

import contextlib
import json
import uuid
from pathlib import Path

from feedline._errors import FeedlineError
from feedline_service.core.digests import digest
from feedline_service.order.grouping import Groups
from feedline_service.storage.index import name_by_content
from feedline_service.storage.index_files import DamagedIndexError, IndexFiles, Marks
from feedline_service.storage.state import UNREADABLE, seal_of
from feedline_service.transforms.vocabularies import vocabularies_in

_ALWAYS_READ_BYTES = 1 << 30  # A server starts at once however large its indexes are.
_SEAL_VERSION = 1


def index_name(source_name: str, folder: Path) -> str:
    """Adds to the name of a source's index whatever else the folder holds."""
    groups = [Groups.stored_in(folder, 1).digest()] if Groups.are_in(folder) else []
    vocabularies = vocabularies_in(folder)
    for prefix, name in {tuple(each["index"]) for each in vocabularies.values() if "index" in each}:
        if name_by_content(folder, prefix) != name:
            raise ValueError("the files of an op's source are not as they were written")
    return digest([source_name, *groups, *([vocabularies] if vocabularies else [])])


def verified(folder: Path, *, trust_seal: bool = False) -> IndexFiles:
    """A seal says that files with these sizes and times have been read and found whole."""
    try:
        files = IndexFiles(folder)
        is_sealed = _sealed_marks(folder) == files.marks
        if is_sealed and (trust_seal or files.size > _ALWAYS_READ_BYTES):
            return files
        name = files.watching(lambda: index_name(name_by_content(folder), folder))()
    except FeedlineError:
        raise
    except PermissionError as error:
        raise FeedlineError(f"cannot read the index {folder}: {error}") from None
    except (*UNREADABLE, EOFError, SyntaxError) as error:
        raise DamagedIndexError.of(folder, str(error)) from None
    if name != folder.name:
        raise DamagedIndexError.of(folder, "its files are not as they were written")
    if not is_sealed:
        _seal(folder, files.marks)
    return files


def _sealed_marks(folder: Path) -> object:
    with contextlib.suppress(*UNREADABLE):
        stored = json.loads(seal_of(folder).read_bytes())
        return stored["version"] == _SEAL_VERSION and stored["files"]
    return None


def _seal(folder: Path, marks: Marks) -> None:
    """To lose a seal costs only time."""
    seal = seal_of(folder)
    draft = seal.with_name(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
        seal.parent.mkdir(exist_ok=True)
        cleanup.callback(draft.unlink, missing_ok=True)
        draft.write_text(json.dumps({"version": _SEAL_VERSION, "files": marks}))
        draft.replace(seal)
