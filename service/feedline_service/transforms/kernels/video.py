from feedline import ops
from feedline._errors import SpecError
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY, IMAGE
from feedline_service.fields.kinds.stretches import EXCERPT
from feedline_service.media.video.ffmpeg import implementation
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.kernels.decode import unless_a_file
from feedline_service.transforms.kernels.tensor import add_transpose
from feedline_service.transforms.video_steps import DecodeVideo


@kernel(ops.DecodeVideo)
def decode_video(op: ops.DecodeVideo, chain: Chain) -> None:
    file = chain.require(op.field, lambda f: None if f.kind is EXCERPT else unless_a_file(f))
    if file.role:
        raise SpecError(f"{op.field!r} has the role {file.role}, which a video cannot have")
    chain.notes.implementations.add(implementation())
    if op.start == "keyframe":
        chain.notes.warnings.append(
            f"{chain.origin.label} starts only at key frames, which is cheaper, but many videos "
            "have only one or two; start: random gives more varied clips"
        )
    axes = (op.clips, op.frames) if op.clips else (op.frames,)
    clip = Field(IMAGE, "uint8", (*axes, None, None, 3), "hwc", "rgb", clip_axes=len(axes))
    changed = {op.field: clip}
    for key, dtype in (("indices_field", "int64"), ("times_field", "float64")):
        if (name := getattr(op, key)) in chain.fields:
            raise SpecError(f"there is a field {name!r} already; name another {key}")
        changed |= {name: Field(ARRAY, dtype, axes)} if name else {}
    chain.add(DecodeVideo(op.field, op, chain.limits), changed)


@kernel(ops.ToCthw)
def to_cthw(op: ops.ToCthw, chain: Chain) -> None:
    if not chain.image(op.field).clip_axes:
        raise SpecError(f"{op.field!r} is one image, not a clip; use to_tensor or hwc_to_chw")
    add_transpose(chain, op.field, "cthw")
