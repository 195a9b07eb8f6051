"""The service's engine, used with no server."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from feedline._loading.loader import Loader
from feedline._loading.options import LoaderOptions, checked_options, whole_number
from feedline._service import import_service
from feedline._specs.field_spec import FieldSpec, refuse_table_keys
from feedline._specs.ops.flow import Compose
from feedline._specs.pipeline import Pipeline, PipelineLike


def local(
    pipeline: PipelineLike,
    *,
    workers: int | None = None,
    state_dir: str | os.PathLike[str] | None = None,
    **options: Unpack[LoaderOptions],
) -> Loader:
    """A loader with its own worker processes, one for each core by default.

    It gives the same bytes as a server would. Relative paths are under the current folder.
    With `workers=0`, the thread that asks for a batch makes it, so debuggers and profilers work.
    In a `state_dir`, it keeps tokens, seek points and videos' frame tables for later runs.
    """
    checked = checked_options(options) | ({"prefetch": 0} if workers == 0 else {})
    if isinstance(pipeline, str | os.PathLike):
        pipeline = Pipeline.from_file(pipeline)
    elif not isinstance(pipeline, Pipeline):
        pipeline = Pipeline.from_dict(pipeline)
    folder, patience = state_dir and os.fspath(state_dir), checked["reconnect_timeout"]
    feed = import_service("local").LocalFeed(pipeline._spec, workers, patience, folder or None)
    return Loader(feed, checked)


def apply(
    transforms: Pipeline | Iterable[Any],
    data: Any,
    *,
    seed: int = 0,
    fields: Mapping[str, Any] | None = None,
) -> Any:
    """Runs a chain on one sample, in this process, exactly as a server would.

    `data` is one value (a file's bytes or Path, an array, a Pillow image, text) or a dict of
    fields. The result is a dict if `data` is one or the chain adds fields, and else one value.
    `fields` declares members of a dict as a source's does, such as `{"boxes": {"role": "boxes"}}`.
    """
    if isinstance(transforms, Pipeline):
        transforms = transforms._spec.transforms
    chain = Compose._parse({"op": "compose", "transforms": transforms}).transforms
    declared = {name: FieldSpec._parse(entry) for name, entry in (fields or {}).items()}
    refuse_table_keys(declared)
    return import_service("apply").apply(chain, data, whole_number("seed", seed), declared)
