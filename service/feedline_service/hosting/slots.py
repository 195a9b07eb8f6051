"""Bounds how many sources are indexed at once, without letting the slow ones hold up the rest."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

_YOUNG_AT_ONCE, _YOUNG_SECONDS = 4, 3.0
_MOST_AT_ONCE = 16  # Each is a process, with memory of its own.


class IndexingSlots:
    """A build that takes long goes on, but makes room for the next."""

    def __init__(self) -> None:
        self._young, self._all = asyncio.Semaphore(_YOUNG_AT_ONCE), asyncio.Semaphore(_MOST_AT_ONCE)

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._all:
            await self._young.acquire()
            with contextlib.ExitStack() as youth:
                youth.callback(self._young.release)
                timer = asyncio.get_running_loop().call_later(_YOUNG_SECONDS, youth.close)
                youth.callback(timer.cancel)
                yield
