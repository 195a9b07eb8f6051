"""What all routes share."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer

from feedline_service.core.limits import Limits
from feedline_service.hosting.catalog import Catalog
from feedline_service.http import problems
from feedline_service.http.models import Problem
from feedline_service.scheduling.budget import Budget
from feedline_service.scheduling.shared_batches import SharedBatches
from feedline_service.workers.interface import Workers

_STALL_SECONDS_WHEN_SHORT = 2.0


@dataclass
class Service:
    catalog: Catalog
    workers: Workers
    limits: Limits
    budget: Budget
    started: asyncio.Event = field(default_factory=asyncio.Event)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self.shared_batches = SharedBatches(self.budget)

    def patience(self) -> float:
        """How long a reader may take nothing. It is less when others need the room."""
        limit = self.limits.stall_timeout
        return min(limit, _STALL_SECONDS_WHEN_SHORT) if self.budget.is_short else limit


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def answers(media_type: str, meaning: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"description": meaning, "content": {media_type: {}}}}


TheService = Annotated[Service, Depends(_service)]
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "An error",
        "content": {problems.MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}


def api_router() -> APIRouter:
    # The Guard checks tokens; the dependency only tells the OpenAPI document about them.
    return APIRouter(
        prefix="/v1", responses=PROBLEMS, dependencies=[Depends(HTTPBearer(auto_error=False))]
    )
