"""Has the tables within a source give just what will be used of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from feedline import ops
from feedline._specs.field_spec import FieldSpec
from feedline._specs.source import Source
from feedline._specs.sources.composite import Joined, Wrapper
from feedline.sources import Balanced, Clips, Concat, Csv, Filter, Jsonl, Packed, Parquet, Split
from feedline_service.sources.columnar.columns import WHOLE_RECORD

_BARE = FieldSpec()


def with_only(names: Sequence[str], source: Source) -> Source:
    """Other columns would cost time, and a null in one would lose a good document."""
    return _narrowed(source, dict.fromkeys(names, _BARE), narrows_joins=True)


def as_read_by(chain: Sequence[ops.Op], source: Source) -> Source:
    """A leading `chat` is given whole records, which no fields of fixed types could hold."""
    if not (chain and isinstance(chat := chain[0], ops.Chat)):
        return source
    return _narrowed(source, {chat.field: FieldSpec(key=WHOLE_RECORD)}, narrows_joins=False)


def _narrowed(source: Source, wanted: Mapping[str, FieldSpec], *, narrows_joins: bool) -> Source:
    wanted = {name: spec for name, spec in wanted.items() if name != source.name_field}
    changes: dict[str, Any] = {}
    wants_records = any(spec.key == WHOLE_RECORD for spec in wanted.values())
    if isinstance(source, Jsonl | Parquet) or (isinstance(source, Csv) and wants_records):
        declared = (source.fields or wanted).items()
        changes["fields"] = {n: wanted.get(n, s) if s == _BARE else s for n, s in declared}
    elif isinstance(source, Joined):
        wanted = {name: spec for name, spec in wanted.items() if name != source.origin}
        if narrows_joins and isinstance(source, Concat):
            changes["fields"] = tuple(wanted)
        kept = dict.fromkeys(changes.get("fields", source.fields), _BARE) | wanted
        members = (_narrowed(each, kept, narrows_joins=narrows_joins) for each in source.sources)
        changes["sources"] = tuple(members)
    elif isinstance(source, Wrapper) and not isinstance(source, Packed):
        needed = wanted | {name: _BARE for name in _judged_by(source) if name not in wanted}
        changes["source"] = _narrowed(source.source, needed, narrows_joins=narrows_joins)
    return source.model_copy(update=changes)


def _judged_by(source: Wrapper) -> list[str]:
    if isinstance(source, Filter):
        return list(source.where)
    if isinstance(source, Split):
        return list(filter(None, (source.stratify, source.together)))
    if isinstance(source, Clips):
        return list(filter(None, (source.field, source.start_field, source.end_field)))
    return [source.field] if isinstance(source, Balanced) else []
