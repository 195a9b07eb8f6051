"""`feedline serve`: start-up and shutdown."""

import asyncio
import contextlib
import logging
import resource
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import uvloop

from feedline._errors import FeedlineError, SpecError, UsageError
from feedline._remote.endpoint import checked_token
from feedline._specs.pipeline import Pipeline, PipelineSpec
from feedline_service.core.limits import Limits
from feedline_service.core.logs import start_logging
from feedline_service.core.plugins import load_plugins
from feedline_service.hosting.catalog import Catalog, check_name
from feedline_service.hosting.installation import fast_paths
from feedline_service.http.app import create_app
from feedline_service.http.guard import Access, is_loopback
from feedline_service.http.routing import Service
from feedline_service.http.server import Server
from feedline_service.scheduling.budget import Budget
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site
from feedline_service.storage.state import StateFolder
from feedline_service.workers.allocator import keep_freed_memory, return_freed_memory
from feedline_service.workers.cores import usable_cores
from feedline_service.workers.interface import Workers
from feedline_service.workers.pool import ProcessPool

_log = logging.getLogger("feedline")
_SPEC_SUFFIXES = (".yaml", ".yml", ".json")
_TIDY_SECONDS = 2


@dataclass(frozen=True)
class Settings:
    specs: Sequence[Path]
    host: str
    port: int
    workers: int | None
    dask: str | None
    data_root: Sequence[str] | None
    state_dir: str
    plugin: Sequence[str] | None
    token: str | None = field(repr=False)
    read_token: str | None = field(repr=False)
    allow_no_token: bool
    tls_cert: str | None
    tls_key: str | None
    log_format: str
    limits: Mapping[str, str | None]


def serve(settings: Settings) -> None:
    start_logging(settings.log_format)
    access, limits = _access(settings), Limits.configured(settings.limits)
    keep_freed_memory()
    _allow_many_connections()
    plugin_files = load_plugins(settings.plugin or ())
    specs = _read_specs(settings.specs)
    site = Site(Roots.of(settings.data_root or ["."]), limits)
    with _listen(settings.host, settings.port) as listener:
        pool = _workers(settings, site.roots, plugin_files)
        catalog = Catalog(StateFolder(Path(settings.state_dir)), site, pool)
        service = Service(catalog, pool, limits, Budget(limits.max_buffer_bytes))
        app = create_app(service, access)
        server = Server(app, service.stopping, settings.tls_cert, settings.tls_key)
        uvloop.run(_run(service, pool, server, listener, specs))


def _workers(settings: Settings, roots: Roots, plugin_files: Sequence[Path]) -> Workers:
    if not settings.dask:
        # While one worker waits for object storage, another can have its core.
        by_default = 2 * usable_cores() if roots.has_remote else None
        return ProcessPool(by_default if settings.workers is None else settings.workers)
    if settings.workers is not None:
        _log.warning("--workers has no effect with --dask: the cluster's threads are the workers")
    try:
        from feedline_service.workers.cluster import DaskCluster
    except ModuleNotFoundError as error:
        raise UsageError(
            f"--dask needs Feedline's dask extra ({error.name} is missing); in a clone of "
            'Feedline, run: pip install ".[dask]"'
        ) from None
    return DaskCluster(settings.dask, plugin_files)


def _access(settings: Settings) -> Access:
    tokens = checked_token(settings.token), checked_token(settings.read_token)
    access = Access(*tokens, loopback_only=is_loopback(settings.host))
    if access.token and access.token == access.read_token:
        raise UsageError("--token and --read-token are the same, so readers could change things")
    if not (access.loopback_only or access.has_token or settings.allow_no_token):
        raise UsageError(
            f"on --host {settings.host!r}, anyone who can reach the port could read your data; "
            "set --token (or FEEDLINE_TOKEN), or pass --allow-no-token"
        )
    return access


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 descriptors is fewer than a large job has ranks."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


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


async def _run(
    service: Service,
    pool: Workers,
    server: Server,
    listener: socket.socket,
    specs: dict[str, PipelineSpec],
) -> None:
    catalog = service.catalog
    async with pool:
        _announce(listener, server, pool)
        builds = asyncio.gather(
            *(catalog.give(*given) for given in specs.items()), return_exceptions=True
        )
        serving = asyncio.create_task(server.serve([listener]))
        tidying = asyncio.create_task(_return_memory_when_idle(service.budget))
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
            tidying.cancel()
            await catalog.close()
    if hopeless:
        raise FeedlineError("no pipeline could be served; the lines above say why")


def _announce(listener: socket.socket, server: Server, pool: Workers) -> None:
    host, port = listener.getsockname()[:2]
    _log.info(
        "serving on %s://%s:%d with %d workers",
        "https" if server.config.is_ssl else "http",
        f"[{host}]" if ":" in host else host,
        port,
        pool.size,
    )
    for name, path in fast_paths().items():
        if not path["enabled"]:
            _log.warning("%s is off. %s", name, path["advice"])


async def _return_memory_when_idle(budget: Budget) -> None:
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        if not budget.held:
            return_freed_memory()
