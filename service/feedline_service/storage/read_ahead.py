"""File access for going through a source from start to end."""

from feedline_service.storage.roots import Roots

_BLOCK_BYTES = 1 << 20
_GAP_BYTES = 1 << 16


class ReadAhead(Roots):
    """Once reads follow one another in a file, it makes one large read serve many of them.

    A line costs more to open its file for than to tokenise, and a request to a store far more.
    """

    _path, _start, _block = "", 0, b""

    def read(
        self, path: str, indexed_size: int | None = None, offset: int = 0, length: int | None = None
    ) -> bytes:
        if length is None or indexed_size is None:
            return super().read(path, indexed_size, offset, length)
        within = offset - self._start
        follows = path == self._path and 0 <= within <= len(self._block) + _GAP_BYTES
        if follows and within + length <= len(self._block):
            return self._block[within : within + length]
        wanted = max(length, min(_BLOCK_BYTES * follows, indexed_size - offset))
        self._block = super().read(path, indexed_size, offset, wanted)
        self._path, self._start = path, offset
        return self._block[:length]
