"""What the names in a dataset's folder mean to the tools that write such folders."""

import os
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from feedline_service.storage.roots import printable

PARQUET_EXTENSIONS = (".parquet", ".parq", ".pq")
_WRITERS_OWN = re.compile(
    rf"""
    (^|/)(  # Of Hadoop, Hive, Spark, Delta Lake, Beam and Python.
        _temporary | _tmp(\.[^/]*)? | _task_tmp\.[^/]* | __magic[^/]* | _metadata | _spark_metadata
        | _delta_log | _change_data | _symlink_format_manifest | beam-temp-[^/]* | __pycache__
    )/
    # All readers of Parquet pass over any such folder. Elsewhere _posts may well be data.
    | (^|/)_[^/=]*/.*({"|".join(map(re.escape, PARQUET_EXTENSIONS))})$
    | \.(tmp|tempstate\d+|inprogress|incomplete|crdownload|_copying_)$
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing)?)|(?P<validation>val(id(ation)?)?|dev)"
    r"|(?P<test>test(ing)?|eval(uation)?))(?![a-z])",
    re.IGNORECASE,
)
_HUB_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")  # A hub's split may have any name.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
FoundFile = tuple[str, str]
"""The path that a spec names, up to any wildcard, and a file's name below that."""


def is_writers_own(name: str) -> bool:
    """Whether a file, named from the dataset's folder, is unfinished or a writer's bookkeeping."""
    return bool(_WRITERS_OWN.search(name))


def one_of_each_split(names: Iterable[str]) -> list[str]:
    """The first name that says train, the first that says test, and so on."""
    firsts: dict[tuple[str | None, str | None], str] = {}
    for name in names:
        word, shard = _SPLIT.search(name), _HUB_SHARD.search(name)
        if word or shard:
            firsts.setdefault((word and word.lastgroup, shard and shard[1]), name)
    return list(firsts.values())


def partitions_of(path: str) -> dict[str, str | None]:
    """The columns that Hive's layout keeps in the names of a file's folders, as in label=cat/."""
    pairs = (printable(part).partition("=") for part in path.split("/")[:-1])
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }


def partition_keys(files: Sequence[FoundFile]) -> list[str]:
    """Those that divide the dataset. One above it, as in lr=0.1/data, only says where it lies."""
    paths = [os.path.join(*file) for file in files]
    first = partitions_of(paths[0])
    keys: dict[str, None] = {}
    for path, (_, name) in zip(paths, files, strict=True):
        if "=" in path:
            below = partitions_of(name)
            for key, value in partitions_of(path).items():
                if key in below or value != first.get(key):
                    keys[key] = None
    return list(keys)
