from dataclasses import replace

from feedline import ops
from feedline._errors import SpecError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.media.images.resize import OPENCV, PILLOW
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.image_steps import Decode, DecodeMask, Measure


@kernel(ops.Decode)
def decode(op: ops.Decode, chain: Chain) -> None:
    if op.size_field in chain.fields:
        raise SpecError(f"there is a field {op.size_field!r} already; name another size_field")
    _add_decoding(op, chain)
    if op.size_field:
        chain.add(Measure(op.size_field, op.field), {op.size_field: Field(ARRAY, "int64", (2,))})


def _add_decoding(op: ops.Decode, chain: Chain) -> None:
    file, notes = chain.require(op.field, unless_a_file), chain.notes
    upright = op.orientation == "apply"
    notes.implementations |= {OPENCV, PILLOW}
    if not upright:
        notes.implementations.add("decode leaves a TIFF as stored")
    if file.role == "mask" and not notes.masks_are_pictures:
        notes.implementations.add("decode keeps a mask's role and values")
        shape = (None, None) if op.mode == "gray" else None
        mask = replace(file, kind=ARRAY, dtype=None, shape=shape, layout=None)
        chain.add(DecodeMask(op.field, op.mode, upright, chain.limits), {op.field: mask})
        return
    if file.role not in (None, "mask"):
        notes.warnings.append(
            f"{op.field!r} loses its role in decode, and will not move with {file.on!r}; "
            "only the role mask is for an image file"
        )
    image = Field(IMAGE, "uint8", (None, None, 1 if op.mode == "gray" else 3), "hwc", op.mode)
    chain.add(Decode(op.field, op.mode, upright, op.reduced, chain.limits), {op.field: image})


def unless_a_file(field: Field) -> str | None:
    if (field.kind, field.dtype, len(field.shape or ())) in ((BYTES, None, 0), (ARRAY, "uint8", 1)):
        return None
    hint = "pass a file's bytes or its Path" if field.kind is TEXT else "is it decoded already?"
    return f"does not hold one file's bytes; {hint}"
