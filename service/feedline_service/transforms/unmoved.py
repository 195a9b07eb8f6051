"""Warnings of fields that look like annotations, but have no role and so stay as they are."""

from collections.abc import Iterator

from feedline_service.fields.field import Field, Fields

_ANNOTATION_NAMES = {"boxes", "bboxes", "masks", "mask", "keypoints"}
_INSTANCE_NAMES = {"labels", "classes", "class_labels", "category", "category_id", "category_ids"}


def warnings_of_unmoved(fields: Fields, image: str) -> Iterator[str]:
    instances = {
        name: field
        for name, field in fields.items()
        if field.on == image and field.role in ("boxes", "masks")
    }
    for outer, field in fields.items():
        first = "give it a field of its own, and " if field.members else ""
        for name, leaf in field.leaves(outer) if outer != image and not field.role else ():
            own_name = name.rpartition(".")[2] if field.members else name
            if own_name in _ANNOTATION_NAMES:
                fix = f"{first}declare its role in fields"
                yield f"{name!r} does not move with the image; to make it, {fix}"
            elif like := [n for n in instances if _may_share_rows(own_name, leaf, instances[n])]:
                yield (
                    f"{name!r} keeps all its rows when an op drops some of {like[0]!r}; if it has "
                    f"one for each instance, {first}declare role: instances for it in fields"
                )


def _may_share_rows(name: str, field: Field, instances: Field) -> bool:
    if field.shape is None:
        return name in _INSTANCE_NAMES
    is_picture = field.layout or len(field.shape) > 2
    lengths = (None, *(instances.shape or ())[:1])
    return bool(field.shape) and not is_picture and field.shape[0] in lengths
