from feedline import ops
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.media.images.resize import OPENCV, PILLOW
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.image_steps import Decode


@kernel(ops.Decode)
def decode(op: ops.Decode, chain: Chain) -> None:
    chain.require(op.field, _unless_a_file)
    chain.notes.implementations |= {OPENCV, PILLOW}
    image = Field(IMAGE, "uint8", (None, None, 1 if op.mode == "gray" else 3), "hwc", op.mode)
    step = Decode(op.field, op.mode, op.orientation == "apply", op.reduced, chain.limits)
    chain.add(step, {op.field: image})


def _unless_a_file(field: Field) -> str | None:
    if (field.kind, field.dtype, len(field.shape or ())) in ((BYTES, None, 0), (ARRAY, "uint8", 1)):
        return None
    hint = "pass a file's bytes or its Path" if field.kind is TEXT else "is it decoded already?"
    return f"does not hold one file's bytes; {hint}"
