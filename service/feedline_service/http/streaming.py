"""Sends a run of batches as frames, and stops the work when the reader leaves."""

import asyncio
import json
import logging
from collections.abc import Sequence

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from feedline._errors import FeedlineError, UnavailableError, to_problem
from feedline._wire.frames import MEDIA_TYPE, Kind, frame_header
from feedline_service.http.problems import unexpected
from feedline_service.lookahead import Lookahead

_log = logging.getLogger("feedline")
_HEARTBEAT_SECONDS = 1.0
# uvicorn waits for the socket only between sends, and copies each send whole.
_SLICE_BYTES = 1 << 20
_HEADERS = [
    (b"content-type", MEDIA_TYPE.encode()),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class FrameResponse(Response):
    media_type = MEDIA_TYPE

    def __init__(self, batches: Lookahead, stopping: asyncio.Event) -> None:
        super().__init__()
        self._batches, self._stopping = batches, stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # After a disconnect `send` returns as if all were well; only `receive` tells.
        tasks = [asyncio.create_task(job) for job in (self._send_all(send), _disconnect(receive))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            self._batches.close()

    async def _send_all(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        try:
            while not self._batches.ended:
                if self._stopping.is_set():
                    raise UnavailableError("the server is shutting down")
                payload = await self._batches.next(_HEARTBEAT_SECONDS)
                await _send_frame(send, Kind.BATCH if payload else Kind.HEARTBEAT, payload or ())
            await _send_frame(send, Kind.END)
        except FeedlineError as error:
            _log.warning("a stream ended: %r", str(error))
            await _send_error(send, error)
        except Exception as error:
            _log.exception("a stream failed")
            await _send_error(send, unexpected(error))
        await send({"type": "http.response.body"})


async def _send_error(send: Send, error: FeedlineError) -> None:
    await _send_frame(send, Kind.ERROR, [json.dumps(to_problem(error)).encode()])


async def _send_frame(send: Send, kind: Kind, payload: Sequence[bytes | memoryview] = ()) -> None:
    for piece in (frame_header(kind, payload), *payload):
        for start in range(0, len(piece), _SLICE_BYTES):
            body = piece[start : start + _SLICE_BYTES]
            await send({"type": "http.response.body", "body": body, "more_body": True})


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
