from feedline import ops
from feedline._errors import SpecError
from feedline_service.chain import Chain, kernel
from feedline_service.fields import Field, Sample
from feedline_service.imaging.decode import open_image, pixels_of
from feedline_service.imaging.resize import OPENCV, PILLOW
from feedline_service.rng import Rng


@kernel(ops.Decode)
def decode(op: ops.Decode, chain: Chain) -> None:
    name, limits, label = op.field, chain.limits, chain.op
    if chain.field(name) != Field("bytes"):
        raise SpecError(f"{name!r} does not hold one file's bytes; is it decoded already?")
    upright = op.orientation == "apply"

    def run_lazily(sample: Sample, _: Rng) -> None:
        sample[name] = open_image(sample[name], op.mode, limits, upright=upright, op=label)

    def run(sample: Sample, rng: Rng) -> None:
        run_lazily(sample, rng)
        sample[name] = pixels_of(sample[name])

    chain.implementations |= {OPENCV, PILLOW}
    image = Field.image("uint8", (None, None, 1 if op.mode == "gray" else 3), "hwc")
    chain.add(run, {name: image}, run_lazily=run_lazily)
