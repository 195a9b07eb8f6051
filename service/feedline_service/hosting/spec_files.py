"""The pipelines that the command line names."""

import logging
from collections.abc import Sequence
from pathlib import Path

from feedline._errors import SpecError
from feedline._specs.pipeline import Pipeline, PipelineSpec
from feedline_service.hosting.catalog import check_name

_log = logging.getLogger("feedline")
_SPEC_SUFFIXES = (".yaml", ".yml", ".json")


def read_specs(paths: Sequence[Path]) -> dict[str, PipelineSpec]:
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
