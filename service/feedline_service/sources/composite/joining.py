"""One set of fields and classes for sources that are read as one."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from feedline._errors import SpecError
from feedline._specs.explain import misplaced, suggest
from feedline._specs.sources.composite import Joined
from feedline_service.fields.field import OPEN, UNLEARNT, Field, Fields, common_shape
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.stretches import SEGMENT
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.storage.index import Summary

Classes = dict[str, int]
Relabelling = list[tuple[int, int]]
"""A member's labels, each with what it becomes."""


def label_field(fields: Container[str]) -> str | None:
    """The field whose values a source's `classes` name."""
    return next((name for name in ("label", "labels") if name in fields), None)


def classes_of(summary: Summary, name: str) -> Classes:
    """Those that name a field's values. With no field called label, that may be any field."""
    classes: Classes = summary.about.get("classes", {})
    return classes if label_field(summary.fields) in (name, None) else {}


def origins_of(summary: Summary) -> list[str]:
    """The fields that come from no data, but from a mix or concat within."""
    origins: list[str] = summary.private.get("feedline.origins", [])
    return origins


def joint_fields(source: Joined, members: Sequence[Summary]) -> Fields:
    """An inner mix's origin gives way to this one's, and to members that have none."""
    names = source.fields or [
        name
        for member in members
        for name in member.fields
        if name not in origins_of(member)
        or (name != source.origin and all(name in other.fields for other in members))
    ]
    fields = {}
    for name in dict.fromkeys(names):
        if name == source.origin:
            if any(name in each.fields and name not in origins_of(each) for each in members):
                raise misplaced(f"the data has a field {name!r} already; name another", ("origin",))
            continue
        for number, member in enumerate(members):
            if name not in member.fields:
                shared = [n for n in member.fields if all(n in other.fields for other in members)]
                hint = (
                    suggest(name, member.fields)
                    if source.fields
                    else f"to keep what all sources have, write fields: [{', '.join(shared)}]"
                    if shared
                    else f"it has {', '.join(member.fields)}, so give the fields the same names"
                )
                if any(each.fields.get(name, OPEN).fill == UNLEARNT for each in members):
                    hint = "give a packed source labels: true, and all of its tokens are learnt"
                raise misplaced(f"it has no field {name!r}; {hint}", ("sources", number))
        fields[name] = _joint_type(name, [member.fields[name] for member in members])
    for name, field in fields.items():
        if field.on and field.on not in fields:
            raise misplaced(f"{name!r} lies on {field.on!r}, so keep that too", ("fields",))
    return fields


def _joint_type(name: str, types: Sequence[Field]) -> Field:
    if set(map(_spelled, types)) == {SEGMENT.name, BYTES.name}:
        return Field(SEGMENT)  # A whole file is one too.
    joint = types[0]
    for number, declared in enumerate(types):
        wider = replace(joint, shape=common_shape(joint.shape, declared.shape))
        if joint.kind is ARRAY and joint.dtype and declared.dtype:
            dtype = np.promote_types(joint.dtype, declared.dtype)
            if (
                len({np.dtype(each).kind == "f" for each in (joint.dtype, declared.dtype, dtype)})
                == 1
            ):
                wider, declared = (
                    replace(wider, dtype=dtype.name),
                    replace(declared, dtype=dtype.name),
                )
        if replace(declared, shape=wider.shape) != wider or (
            wider.shape is None and None not in (joint.shape, declared.shape)
        ):
            raise misplaced(
                f"its field {name!r} is {_spelled(types[number])}, but that of sources[0] is "
                f"{_spelled(types[0])}; declare one type for it in each source's fields, or "
                "leave it out of the fields here",
                ("sources", number),
            )
        joint = wider
    return joint


def _spelled(field: Field) -> str:
    shape = f"of shape {list(field.shape)}".replace("None", "null") if field.shape else ""
    pairs = f"with flip_pairs {field.flip_pairs}" if field.flip_pairs else ""
    return " ".join(filter(None, [field.type_name, field.role, field.layout, shape, pairs]))


def joint_classes(
    source: Joined, members: Sequence[Summary], fields: Fields
) -> tuple[Classes, list[Relabelling]]:
    lists: list[Classes] = [member.about.get("classes", {}) for member in members]
    unchanged: list[Relabelling] = [[] for _ in members]
    if all(classes == lists[0] for classes in lists):
        return lists[0], unchanged
    if not label_field(fields):
        # Classes may also name the values of a field that is called something else.
        is_left_out = any(label_field(member.fields) for member in members)
        if is_left_out or all(field.is_strings for field in fields.values()):
            return {}, unchanged
        if source.classes == "by_name":
            raise misplaced(
                "by_name needs a field named label; rename it in each source's fields", ("classes",)
            )
    if source.classes == "by_name":
        return _by_name(lists, fields)
    joint: Classes = {}
    for number, classes in enumerate(lists):
        names = {label: name for name, label in joint.items()}
        for name, label in classes.items():
            if name not in joint and label not in names:
                joint[name] = label
            elif joint.get(name) != label and source.classes == "same":
                before = f"it is {joint[name]}" if name in joint else f"that is {names[label]!r}"
                raise misplaced(
                    f"its class {name!r} has the label {label}, but in an earlier source {before}; "
                    "write classes: by_name to number the names anew, or classes: by_number if "
                    "equal labels mean the same",
                    ("sources", number),
                )
    return joint, unchanged


def _by_name(
    lists: Sequence[Mapping[str, int]], fields: Fields
) -> tuple[Classes, list[Relabelling]]:
    """The first source's labels stay, and each new class takes the next that is free."""
    joint: Classes = {}
    changes = []
    for number, classes in enumerate(lists):
        if not classes:
            raise misplaced("it names no classes to match by name", ("sources", number))
        free = max(joint.values(), default=-1) + 1
        becomes = {label: joint[name] for name, label in classes.items() if name in joint}
        for name, label in classes.items():
            if label not in becomes:
                becomes[label], free = free if number else label, free + 1
            if joint.setdefault(name, becomes[label]) != becomes[label]:
                raise misplaced(
                    f"its label {label} stands for {name!r} and another class, which an earlier "
                    "source tells apart",
                    ("sources", number),
                )
        changes.append([(old, new) for old, new in becomes.items() if old != new])
    if any(changes) and any(field.role == "mask" for field in fields.values()):
        raise SpecError("classes: by_name cannot relabel masks; give the sources the same classes")
    return joint, changes
