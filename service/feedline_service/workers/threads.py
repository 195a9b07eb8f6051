"""Calls that may wait for a disk, kept off the event loop.

Each has a thread of its own. In a pool, those that are stuck on a dead disk would hold up the rest.
"""

import _thread
import asyncio
import concurrent.futures
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


def in_background(function: Callable[[], object]) -> None:
    """Safe in a finaliser: unlike `threading`, it takes no lock and waits for nothing."""
    _thread.start_new_thread(function, ())


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """If cancelled, it lets the call end first, so that nothing overtakes it; if twice, not."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def call() -> None:
        try:
            outcome.set_result(function(*args))
        except StopIteration as error:  # A future cannot carry it, and would never end.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    ended = asyncio.wrap_future(outcome)
    outcome.set_running_or_notify_cancel()
    in_background(call)
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await ended
        raise


@contextlib.asynccontextmanager
async def held_off_loop(manager: contextlib.AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enters it, and leaves it, off the loop."""
    held = contextlib.ExitStack()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_exit(partial(off_loop, held.__exit__))
        yield await off_loop(held.enter_context, manager)
