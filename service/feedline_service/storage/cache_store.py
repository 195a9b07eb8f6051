"""One cache's file: a count of wasted bytes, a slot for each sample, then the entries.

An entry is only ever appended, so a view of it stays good. It is written with plain writes, which
fail cleanly on a full disk, and then its slot is. Nothing is synced. Instead a slot is sealed for
one tenure, and an entry whose seal is not the present one is checked against its checksum first.
"""

import mmap
import os
import struct
import time
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from feedline_service.storage.cache_folder import CacheFolder

_NUMBER = struct.Struct("<Q")
_SLOT = struct.Struct("<5Q")
_ALIGNMENT = 16
_ASK_AGAIN_SECONDS = 1.0


class _Slot(NamedTuple):
    offset: int = 0
    length: int = 0
    stamp: int = 0
    checksum: int = 0
    """It also follows the entry, where it shows that the file has not been cut since."""
    seal: int = 0


class Store:
    """Any method may raise OSError. Threads may share `get`."""

    def __init__(self, folder: CacheFolder, key: str, samples: int) -> None:
        self._folder, self._key, self._tenure = folder, key, folder.tenure(key)
        self._entries_start = _NUMBER.size + samples * _SLOT.size
        self._path = folder.samples_path(key)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        self._mapped = memoryview(b"")
        self._room, self._full_until = 0, time.monotonic()  # So the first entry asks for room.

    def __del__(self) -> None:
        if hasattr(self, "_descriptor"):
            os.close(self._descriptor)

    def is_current(self) -> bool:
        """False once the file is removed, or cut so that its mapping is unsafe to read."""
        facts = os.fstat(self._descriptor)
        return facts.st_size >= len(self._mapped) and os.path.samestat(facts, self._path.stat())

    def get(self, sample_id: int, stamp: int) -> memoryview | None:
        slot = self._slot(sample_id)
        if slot.stamp != stamp or not slot.length:
            return None
        end, mapped = slot.offset + slot.length, self._mapped
        if end + _NUMBER.size > len(mapped):
            if end + _NUMBER.size > os.fstat(self._descriptor).st_size:
                return None
            whole = mmap.mmap(self._descriptor, 0, prot=mmap.PROT_READ)
            mapped = self._mapped = memoryview(whole)
        if slot.seal != self._seal(sample_id, slot):
            # Read, and not mapped, so that a failing disk raises an error and not a signal.
            entry = os.pread(self._descriptor, slot.length, slot.offset)
            if _checksum(entry, sample_id, stamp) != slot.checksum:
                return None
            self._publish(sample_id, slot)
        if _NUMBER.unpack_from(mapped, end)[0] != slot.checksum:
            return None
        return mapped[slot.offset : end]

    def has_room(self, sample_id: int, stamp: int, size: int) -> bool:
        """Whether an entry is worth making. It also gives up the one that is no longer of use."""
        if (slot := self._slot(sample_id)).length:
            if self.get(sample_id, stamp) is not None:  # Another worker was quicker.
                return False
            self._write(_SLOT.pack(*_Slot()), self._place(sample_id))
            self._waste(slot.length)
        if self._full_until and time.monotonic() >= self._full_until:
            with self._folder.locked():
                self._ask_for(size)
        return not self._full_until or size <= self._room

    def put(self, sample_id: int, stamp: int, entry: bytes) -> None:
        size, checksum = len(entry) + _NUMBER.size, _checksum(entry, sample_id, stamp)
        with self._folder.locked():
            if (offset := self._ask_for(size)) is None:
                return
            os.ftruncate(self._descriptor, offset + size)
        try:
            self._write(entry, offset)
            self._write(_NUMBER.pack(checksum), offset + len(entry))
        except OSError:
            self._waste(size)
            raise
        self._publish(sample_id, _Slot(offset, len(entry), stamp, checksum))

    def _ask_for(self, size: int) -> int | None:
        """Where an entry may go, if anywhere. The caller holds the folder's lock."""
        now = os.fstat(self._descriptor).st_size
        offset = max(now, self._entries_start)
        offset += -offset % _ALIGNMENT
        if self.is_current():
            lead = offset - now
            self._room = self._folder.make_room(lead + size, self._key) - lead
            if size <= self._room:
                self._full_until = 0.0
                return offset
            if 2 * self._wasted() > now - self._entries_start > 0:
                self._path.unlink()  # Every worker starts afresh at its next task.
        self._full_until = time.monotonic() + _ASK_AGAIN_SECONDS
        return None

    def _wasted(self) -> int:
        return int.from_bytes(os.pread(self._descriptor, _NUMBER.size, 0), "little")

    def _waste(self, size: int) -> None:
        """An estimate will do, so this takes no lock."""
        self._write(_NUMBER.pack(min(self._wasted() + size, 1 << 63)), 0)

    def _place(self, sample_id: int) -> int:
        return _NUMBER.size + sample_id * _SLOT.size

    def _slot(self, sample_id: int) -> _Slot:
        data = os.pread(self._descriptor, _SLOT.size, self._place(sample_id))
        return _Slot(*_SLOT.unpack(data)) if len(data) == _SLOT.size else _Slot()

    def _seal(self, sample_id: int, slot: _Slot) -> int:
        return xxh3_64_intdigest(self._tenure + _SLOT.pack(*slot[:-1], sample_id))

    def _publish(self, sample_id: int, slot: _Slot) -> None:
        self._write(_SLOT.pack(*slot[:-1], self._seal(sample_id, slot)), self._place(sample_id))

    def _write(self, data: bytes, offset: int) -> None:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._descriptor, rest, offset)
            rest, offset = rest[written:], offset + written


def _checksum(entry: bytes, sample_id: int, stamp: int) -> int:
    return xxh3_64_intdigest(entry, xxh3_64_intdigest(b"%d %d" % (sample_id, stamp)))
