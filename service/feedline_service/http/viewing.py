"""The routes that show data to people."""

from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from feedline._specs.schema import pipeline_schema
from feedline_service.http.guard import PAGE_FILES
from feedline_service.http.models import BatchQuery, Whole
from feedline_service.http.responses import FileResponse
from feedline_service.http.routing import Route, Service, TheService, answers, api_router
from feedline_service.inspecting.contact_sheet import contact_sheet
from feedline_service.inspecting.listening import rows_in_turn
from feedline_service.inspecting.playing import playing_sheet
from feedline_service.inspecting.previews import BatchView, Trace, as_json, preview, trace

_PNG, _WEBP, _WAV, _JSON = "image/png", "image/webp", "audio/wav", "application/json"
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; media-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_api = api_router()


def add_routes(app: FastAPI) -> None:
    page = APIRouter(include_in_schema=False, route_class=Route)
    for path, name in PAGE_FILES.items():
        page.get(path)(_page_file(name))
    app.include_router(page)
    app.include_router(_api)


def _page_file(name: str) -> Callable[[], Response]:
    def send() -> Response:
        content = (files("feedline_service.http") / "web" / name).read_bytes()
        return Response(content, 200, _PAGE_HEADERS, _MEDIA_TYPES[name.rpartition(".")[2]])

    return send


class PreviewQuery(BatchQuery):
    step: Whole = Field(default=0, description="Steps after `offset`.")
    first: Whole = Field(default=0, description="The first row of the batch to show.")
    count: int = Field(default=64, ge=1, le=256, description="The most rows to show.")


class TraceQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    epoch: Whole = 0
    position: Whole = Field(default=0, description="In the epoch's order.")
    seed: Whole | None = Field(default=None, description="Default: the spec's.")
    fingerprint: str | None = Field(default=None, description="409 if this version is gone.")


@_api.get("/schema", tags=["server"])
def spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec, with this server's plugins."""
    return _schema()


_schema = cache(pipeline_schema)


@_api.get(
    "/pipelines/{name}/preview.png",
    tags=["previews"],
    response_class=Response,
    responses=answers(_PNG, "A contact sheet"),
)
async def preview_picture(
    name: str, query: Annotated[PreviewQuery, Query()], service: TheService
) -> Response:
    """One batch, un-normalised, with its class names, boxes, masks, keypoints or tokens."""
    return await _preview(service, name, query, contact_sheet, _PNG)


@_api.get(
    "/pipelines/{name}/preview.webp",
    tags=["previews"],
    response_class=Response,
    responses=answers(_WEBP, "An animated picture"),
)
async def preview_animation(
    name: str, query: Annotated[PreviewQuery, Query()], service: TheService
) -> Response:
    """The same batch's clips, playing. 404 if it has none."""
    return await _preview(service, name, query, playing_sheet, _WEBP)


@_api.get(
    "/pipelines/{name}/preview.wav",
    tags=["previews"],
    response_class=Response,
    responses=answers(_WAV, "A sound file"),
)
async def preview_sound(
    name: str, query: Annotated[PreviewQuery, Query()], service: TheService
) -> Response:
    """The same batch's waveforms in turn, each for up to 10 seconds. 404 if it has none."""
    return await _preview(service, name, query, rows_in_turn, _WAV)


@_api.get(
    "/pipelines/{name}/preview.json",
    tags=["previews"],
    response_class=Response,
    responses={200: {"model": BatchView, "description": "The batch's rows"}},
)
async def preview_data(
    name: str, query: Annotated[PreviewQuery, Query()], service: TheService
) -> Response:
    """The same batch as data: each row's name, and its fields in short."""
    return await _preview(service, name, query, as_json, _JSON)


@_api.get(
    "/pipelines/{name}/trace",
    tags=["previews"],
    response_class=Response,
    responses={200: {"model": Trace, "description": "The sample after each op"}},
)
async def trace_sample(
    name: str, query: Annotated[TraceQuery, Query()], service: TheService
) -> Response:
    """One sample after each op, with the draws that training gets."""
    hosted = await service.catalog.hosted(name, query.fingerprint)
    seed = hosted.spec.seed if query.seed is None else query.seed
    return _Drawn(
        lambda: trace(hosted, service.workers, seed, query.epoch, query.position), _JSON, service
    )


async def _preview(
    service: Service,
    name: str,
    query: PreviewQuery,
    render: Callable[[BatchView], bytes],
    media_type: str,
) -> Response:
    hosted = await service.catalog.hosted(name, query.fingerprint)
    start, rows = query.address(hosted), range(query.first, query.first + query.count)

    def make() -> Awaitable[bytes]:
        shared = hosted, service.workers, service.budget
        return preview(*shared, start, query.step, rows, render, skip_crashes=query.skip_crashes)

    return _Drawn(make, media_type, service)


class _Drawn(FileResponse):
    """The work stops if the viewer leaves."""

    def __init__(
        self, make: Callable[[], Awaitable[bytes]], media_type: str, service: Service
    ) -> None:
        async def pieces() -> list[memoryview]:
            return [memoryview(await make())]

        self.media_type = media_type
        super().__init__(pieces, lambda: None, service.patience)
