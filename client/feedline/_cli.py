"""The `feedline` command."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from feedline._client import DEFAULT_HOST, DEFAULT_PORT, Client
from feedline._errors import FeedlineError, SpecError
from feedline._progress import show_progress
from feedline._service import import_service
from feedline._specs.documents import read_document
from feedline._version import VERSION

_LIMITS = {
    "max_body_bytes": "of a sample sent to apply",
    "max_spec_bytes": "of a spec that is put, with its YAML aliases expanded",
    "max_pixels": "of an image, decoded or resized",
    "max_sample_bytes": "of a transformed sample",
    "max_batch_bytes": "of a finished batch",
    "max_buffer_bytes": "of all the batches that the server holds at once",
    "max_record_bytes": "of a stored record",
    "max_spool_bytes": "of a source's spool",
    "sample_timeout": "for a worker to make a sample",
    "stall_timeout": "for a caller to send or read more",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    try:
        arguments.pop("run")(**arguments)
    except FeedlineError as error:
        print(f"feedline: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("feedline", description="Streams batches to trainers.")
    parser.add_argument("--version", action="version", version=f"feedline {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today could become ambiguous with tomorrow's flags.
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=run)
        return subparser

    _add_serve_flags(command("serve", _serve, "Host pipelines."))

    demo = command("demo", _demo, "Start a server, stream two epochs and draw a contact sheet.")
    demo.add_argument("data", nargs="?", type=Path, help="an image folder (default: make one)")
    demo.add_argument("--out", type=Path, default="feedline-demo", help="default: %(default)s")

    listing = command("list", _list, "Show a server's pipelines.")
    listing.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    put = command("put", _put, "Put a spec on a server, and wait until it is ready.")
    put.add_argument("name", nargs="?", help="default: the file's name, less its extension")
    put.add_argument("spec", type=Path, help="a YAML or JSON file")
    put.add_argument("--replace", action="store_true", help="take a used name, and scan again")

    delete = command("delete", _delete, "Remove a pipeline from a server.")
    delete.add_argument("name")

    for remote in (listing, put, delete):
        _setting(
            remote,
            "--url",
            f"the server, or replicas with commas between (default: http://{DEFAULT_HOST}:{DEFAULT_PORT})",
        )
        _setting(remote, "--token", "the server's token")
        _setting(remote, "--ca-file", "the authority behind its certificate", metavar="PEM")
    return parser


def _add_serve_flags(serve: argparse.ArgumentParser) -> None:
    serve.add_argument(
        "specs",
        nargs="*",
        type=Path,
        metavar="SPEC",
        help="a YAML or JSON file, served under its name less the extension, or a folder of them",
    )
    _setting(serve, "--host", "the address to bind", DEFAULT_HOST)
    _setting(serve, "--port", "the port; 0 takes a free one", DEFAULT_PORT, type=int)
    _setting(serve, "--workers", "worker processes (default: one a core)", type=int, metavar="N")
    _setting(
        serve,
        "--data-root",
        "a folder or URL that specs may read; relative paths are under the first (default: here)",
        repeatable=True,
        metavar="DIR",
    )
    _setting(
        serve, "--dask", "run the transforms on this Dask scheduler's cluster", metavar="ADDRESS"
    )
    _setting(serve, "--state-dir", "keeps pipelines and indexes", ".feedline", metavar="DIR")
    _setting(
        serve,
        "--plugin",
        "a module or .py file of your own ops and sources",
        repeatable=True,
        metavar="MODULE",
    )
    _setting(serve, "--token", "a bearer token that may do everything")
    _setting(serve, "--read-token", "a bearer token that may only read and stream", metavar="TOKEN")
    _setting(serve, "--allow-no-token", "bind beyond loopback with no token", action="store_true")
    _setting(serve, "--tls-cert", "serve HTTPS with this certificate chain", metavar="PEM")
    _setting(serve, "--tls-key", "its key, unless that file holds it", metavar="PEM")
    limits = serve.add_argument_group("limits", "A size may have a unit, as in 500M or 2GiB.")
    for name, summary in _LIMITS.items():
        unit = "SECONDS" if name.endswith("timeout") else "SIZE"
        _setting(limits, "--" + name.replace("_", "-"), summary, metavar=unit)


def _setting(
    parser: argparse._ActionsContainer,
    flag: str,
    summary: str,
    default: object = None,
    *,
    repeatable: bool = False,
    **details: Any,
) -> None:
    """A flag that its FEEDLINE_* variable can also set."""
    variable = "FEEDLINE_" + flag[2:].upper().replace("-", "_")
    summary += f" (default: {default})" if default is not None else ""
    if text := os.environ.get(variable):
        default = re.split(":(?!//)", text) if repeatable else text
        if details.get("action") == "store_true":
            default = text.lower() in ("1", "true", "yes", "on")
    if repeatable:
        details["action"], summary = _Repeat, f"{summary}; repeatable"
    parser.add_argument(flag, default=default, help=f"{summary} [{variable}]", **details)


class _Repeat(argparse.Action):
    """Like `append`, but flags replace the variable's list and do not add to it."""

    def __call__(self, _: Any, found: argparse.Namespace, value: Any, __: Any = None) -> None:
        so_far = getattr(found, self.dest)
        setattr(found, self.dest, [value] if so_far is self.default else [*so_far, value])


def _serve(**settings: Any) -> None:
    service = import_service("serve")
    limits = {name: settings.pop(name) for name in _LIMITS}
    service.serve(service.Settings(**settings, limits=limits))


def _demo(data: Path | None, out: Path) -> None:
    import_service("demo").run_demo(data, out)


def _list(as_json: bool, **server: Any) -> None:
    pipelines = Client(**server).pipelines()
    if as_json:
        print(json.dumps(pipelines, indent=2))
        return
    rows = [("NAME", "STATUS", "SAMPLES", "FIELDS"), *map(_row, pipelines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(pipeline: dict[str, Any]) -> tuple[str, str, str, str]:
    fields = ", ".join(
        f"{name} {field['dtype'] or field['kind']}{json.dumps(field['shape']).replace('[]', '')}"
        for name, field in pipeline.get("fields", {}).items()
    )
    samples = pipeline.get("samples", pipeline.get("progress", 0))
    detail = pipeline["error"]["detail"] if pipeline["status"] == "failed" else fields
    return pipeline["name"], pipeline["status"], f"{samples:,}", detail


def _put(name: str | None, spec: Path, replace: bool, **server: Any) -> None:
    document, client = read_document(spec), Client(**server)
    try:
        pipeline = client.put(
            name or spec.stem, document, replace=replace, on_progress=show_progress
        )
    except SpecError as error:
        raise SpecError(f"{spec}: {error}") from None
    print(f"{pipeline['name']} is ready, with {pipeline['samples']:,} samples")


def _delete(name: str, **server: Any) -> None:
    Client(**server).delete(name)
    print(f"{name} is deleted")
