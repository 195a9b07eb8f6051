"""`feedline serve`: start-up and shutdown."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn
import uvloop

from feedline._errors import FeedlineError, SpecError, UsageError
from feedline._specs.pipeline import Pipeline, PipelineSpec
from feedline_service.allocator import keep_freed_memory
from feedline_service.catalog import Catalog, check_name
from feedline_service.http.app import Service, create_app
from feedline_service.http.guard import Access, is_loopback
from feedline_service.info import fast_paths
from feedline_service.limits import Limits
from feedline_service.plugins import load_plugins
from feedline_service.roots import Roots
from feedline_service.sources.reader import Site
from feedline_service.state import StateFolder
from feedline_service.workers.pool import ProcessPool

_log = logging.getLogger("feedline")
_SPEC_SUFFIXES = (".yaml", ".yml", ".json")
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Settings:
    specs: Sequence[Path]
    host: str
    port: int
    workers: int | None
    data_root: Sequence[str] | None
    state_dir: str
    plugin: Sequence[str] | None
    token: str | None = field(repr=False)
    allow_no_token: bool


def serve(settings: Settings) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    access = Access(settings.token or None, is_loopback(settings.host))
    if not (access.loopback_only or access.token or settings.allow_no_token):
        raise UsageError(
            f"on --host {settings.host!r}, anyone who can reach the port could read your data; "
            "set --token (or FEEDLINE_TOKEN), or pass --allow-no-token"
        )
    keep_freed_memory()
    load_plugins(settings.plugin or ())
    specs = _read_specs(settings.specs)
    site = Site(Roots.of(settings.data_root or ["."]), Limits())
    with _listen(settings.host, settings.port) as listener:
        catalog = Catalog(StateFolder(Path(settings.state_dir)), site)
        service = Service(catalog, pool := ProcessPool(settings.workers), site.limits)
        uvloop.run(_run(service, pool, access, listener, specs))


def _read_specs(paths: Sequence[Path]) -> dict[str, PipelineSpec]:
    files: dict[str, Path] = {}
    for file in (file for path in paths for file in _spec_files(path)):
        check_name(file.stem)
        if files.setdefault(file.stem, file) != file:
            raise SpecError(f"{files[file.stem]} and {file} would share a name; rename one")
    return {name: Pipeline.from_file(file)._spec for name, file in files.items()}


def _spec_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _SPEC_SUFFIXES)
    if not files:
        _log.warning("%s holds no spec files (%s)", path, ", ".join(_SPEC_SUFFIXES))
    return files


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error}; try another --port") from None


class _Server(uvicorn.Server):
    """uvicorn waits for open streams before it tells the app, so the signal itself ends them."""

    def __init__(self, config: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stopping.set()
        self.force_exit, self.should_exit = self.should_exit, True


async def _run(
    service: Service,
    pool: ProcessPool,
    access: Access,
    listener: socket.socket,
    specs: dict[str, PipelineSpec],
) -> None:
    config = uvicorn.Config(
        create_app(service, access),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, catalog = _Server(config, service.stopping), service.catalog
    host, port = listener.getsockname()[:2]
    _log.info(
        "serving on http://%s:%d with %d workers",
        f"[{host}]" if ":" in host else host,
        port,
        pool.size,
    )
    for name, path in fast_paths().items():
        if not path["enabled"]:
            _log.warning("%s is off. %s", name, path["advice"])

    async with pool:
        builds = asyncio.gather(
            *(catalog.give(*given) for given in specs.items()), return_exceptions=True
        )
        serving = asyncio.create_task(server.serve([listener]))
        try:
            first: list[asyncio.Future[Any]] = [builds, serving]
            await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
            statuses = {catalog.describe(name)["status"] for name in catalog.names()}
            if hopeless := bool(specs) and statuses == {"failed"}:
                server.should_exit = True
            else:
                service.started.set()
            await serving
        finally:
            await catalog.close()
    if hopeless:
        raise FeedlineError("no pipeline could be served; the lines above say why")
