from feedline import ops
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample, SizedFile
from feedline_service.media.images.decode import open_image
from feedline_service.media.images.jpeg import Jpeg
from feedline_service.media.images.lazy import undecoded
from feedline_service.media.images.resize import OPENCV, PILLOW
from feedline_service.transforms.chain import Chain, kernel


@kernel(ops.Decode)
def decode(op: ops.Decode, chain: Chain) -> None:
    name, limits, label = op.field, chain.limits, chain.op
    chain.require(name, _unless_a_file)
    upright = op.orientation == "apply"

    def opened(file: bytes | Array) -> Jpeg | Array:
        data = file if isinstance(file, bytes) else file.tobytes()
        image = open_image(data, op.mode, limits, upright=upright, op=label)
        if isinstance(file, SizedFile) and (size := image.shape[:2]) != file.size:
            other = "ignore" if upright else "apply"
            raise BadSampleError(
                f"it decodes to {size[0]}x{size[1]}, but is annotated as "
                f"{file.size[0]}x{file.size[1]}"
                + (
                    f"; if EXIF turns it, set orientation: {other}"
                    if size[::-1] == file.size
                    else ""
                )
            )
        return image

    def run(sample: Sample, _: Rng) -> None:
        image = opened(sample[name])
        sample[name] = image.decode() if isinstance(image, Jpeg) else image

    def run_lazily(sample: Sample, _: Rng) -> None:
        image = opened(sample[name])
        sample[name] = undecoded(image, may_reduce=op.reduced) if isinstance(image, Jpeg) else image

    chain.notes.implementations |= {OPENCV, PILLOW}
    image = Field("image", "uint8", (None, None, 1 if op.mode == "gray" else 3), "hwc", op.mode)
    chain.add(run, {name: image}, run_lazily=run_lazily, reduces=op.reduced, is_random=False)


def _unless_a_file(field: Field) -> str | None:
    if (field.kind, field.dtype, len(field.shape or ())) in (
        ("bytes", None, 0),
        ("array", "uint8", 1),
    ):
        return None
    hint = "pass a file's bytes or its Path" if field.kind == "text" else "is it decoded already?"
    return f"does not hold one file's bytes; {hint}"
