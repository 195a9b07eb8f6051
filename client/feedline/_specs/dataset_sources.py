"""Sources that read the formats in which datasets are published."""

from collections.abc import Mapping
from typing import ClassVar

from feedline._specs.field_spec import FieldSpecs
from feedline._specs.file_sources import Paths
from feedline._specs.source import Source


class WebDataset(Source, name="webdataset"):
    pass


class Parquet(Source, name="parquet"):
    pass


class Jsonl(Source, name="jsonl"):
    """One JSON object a line, plain or gzip. Each key is a field, and a nested one is named `a.b`.

    `fields` picks, renames and types them. What it leaves open follows the first lines.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        "columns": "use fields",
        "data_files": "use path",
    }

    path: Paths
    fields: FieldSpecs | None = None


class Csv(Source, name="csv"):
    pass
