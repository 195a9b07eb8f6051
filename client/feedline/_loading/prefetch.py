"""A thread that receives and finishes batches ahead of the trainer, up to a bound."""

import logging
import os
import random
import threading
import time
from collections import deque
from dataclasses import replace

from feedline._batch import Batch
from feedline._errors import FeedlineError, UnavailableError, UsageError
from feedline._loading.feed import Feed, Stream
from feedline._loading.position import Pinned
from feedline._wire.buffers import Allocate
from feedline._wire.payload import read_payload
from feedline._wire.steps import Address

_log = logging.getLogger("feedline")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class Prefetcher:
    def __init__(
        self,
        feed: Feed,
        pinned: Pinned,
        start: Address,
        allocate: Allocate,
        *,
        endless: bool,
        depth: int,
        reconnect_timeout: float,
    ) -> None:
        self._feed, self._pinned, self._allocate = feed, pinned, allocate
        self._endless, self._depth, self._reconnect_timeout = endless, depth, reconnect_timeout
        self._ready: deque[Batch | Exception] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._stream: Stream | None = None
        self._process = os.getpid()
        threading.Thread(target=self._run, args=(start,), name="feedline", daemon=True).start()

    @property
    def inherited(self) -> bool:
        """True in a forked child, which has no thread and must leave the parent's socket alone."""
        return self._process != os.getpid()

    def wait(self, timeout: float | None) -> bool:
        """Whether `take` can answer at once. Takes nothing, so abandoning a wait loses nothing."""
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._ready) or self._closed, timeout)

    def take(self) -> Batch:
        with self._changed:
            if self._closed:
                raise UsageError("the loader was closed while it waited for a batch")
            item = self._ready.popleft()
            self._changed.notify_all()
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        if self.inherited:
            return
        with self._changed:
            self._closed = True
            self._ready.clear()
            self._changed.notify_all()
            if self._stream:
                self._stream.interrupt()

    def _run(self, address: Address) -> None:
        try:
            while True:
                for step in range(address.steps_left(self._pinned.samples, self._pinned.last)):
                    with self._changed:
                        self._changed.wait_for(lambda: len(self._ready) < self._depth)
                    self._offer(self._fetch(address.after(step)))
                if not self._endless:
                    return
                self._drop_stream()
                address = replace(address, epoch=address.epoch + 1, offset=0)
        except Exception as error:  # Whatever ends this thread must reach the trainer.
            self._offer(error)
        finally:
            self._drop_stream()

    def _offer(self, item: Batch | Exception) -> None:
        with self._changed:
            if not self._closed:
                self._ready.append(item)
                self._changed.notify_all()

    def _fetch(self, address: Address) -> Batch:
        """A batch is a function of its address, so after any loss it is simply asked for again."""
        deadline, pause = None, _FIRST_PAUSE
        while True:
            try:
                return self._receive(address)
            except UnavailableError as error:
                self._drop_stream()
                if deadline is None and not self._closed:
                    deadline = time.monotonic() + self._reconnect_timeout
                    _log.warning("%s; reconnecting for up to %g s", error, self._reconnect_timeout)
                if deadline is None or time.monotonic() >= deadline:
                    raise UnavailableError(
                        f"{error}; gave up after {self._reconnect_timeout:g} s (reconnect_timeout)"
                    ) from error
            with self._changed:
                # Jitter keeps a thousand ranks from coming back at the same moment.
                self._changed.wait_for(
                    lambda: self._closed, pause * random.SystemRandom().uniform(1, 1.5)
                )
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _receive(self, address: Address) -> Batch:
        with self._changed:
            if self._closed:
                raise UsageError("the loader is closed")
            stream = self._stream or self._feed.stream(
                self._pinned.fingerprint, address, self._allocate
            )
            self._stream = stream
        batch, about = read_payload(stream.read(), self._allocate)
        wanted = (self._pinned.fingerprint, address.epoch, address.offset)
        if (got := (about["fingerprint"], about["epoch"], about["offset"])) != wanted:
            raise FeedlineError(f"asked for the batch at {wanted} and got the one at {got}")
        return batch

    def _drop_stream(self) -> None:
        with self._changed:
            stream, self._stream = self._stream, None
        if stream:
            stream.close()
