"""Reads a request's body, within bounds on its size, its pace and the room for it."""

import asyncio
import contextlib

from starlette.exceptions import HTTPException
from starlette.requests import Request

from feedline_service.core.limits import Limits
from feedline_service.scheduling.budget import Budget, Lease


async def read_body(request: Request, limits: Limits, limit_name: str, budget: Budget) -> bytes:
    def check(size: int) -> None:
        if excess := limits.excess(limit_name, size):
            raise HTTPException(413, f"the body is {excess}")

    check(int(request.headers.get("content-length", 0)))
    body, pieces = bytearray(), request.stream()
    with contextlib.closing(Lease(budget)) as lease:
        try:
            while piece := await asyncio.wait_for(anext(pieces), limits.stall_timeout):
                check(len(body) + len(piece))
                if body:  # A small body comes in one piece, and gets in however busy it is.
                    budget.admit(len(piece))
                body += piece
                lease.resize(len(body))
        except TimeoutError:
            stalled = f"the body stopped coming for {limits.stall_timeout:g} s"
            raise HTTPException(408, stalled, {"Connection": "close"}) from None
    return bytes(body)
