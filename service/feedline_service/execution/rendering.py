"""Makes a task's pixels last, all together, and in the memory from which they are sent.

Between two decodings, Python finds none of its code or data in the processor's caches. Run for all
samples in a row, the steps before the pixels cost a fraction of that. So the calls that decode and
resize are laid out first too, and then run back to back.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from feedline._wire.outbox import outbox
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError
from feedline_service.execution.program import Program, TaskStep
from feedline_service.execution.stacking import ReadStack
from feedline_service.fields.field import Sample
from feedline_service.media.images.frames import Frames
from feedline_service.media.images.lazy import Lazy, calls_to_write, note_declined, write_into
from feedline_service.media.images.native import run_natively
from feedline_service.transforms.image_steps import FlipLazily, Move, MoveLast, MoveLazily, Moves
from feedline_service.transforms.steps import Step, Transpose

_SCRATCH_BYTES = 8 << 20  # Images are decoded into it in turn, and so find it in the cache.


@dataclass(frozen=True)
class Render(TaskStep):
    field: str
    planar: bool

    def run(self, samples: Sequence[Sample]) -> Iterator[tuple[int, BadSampleError]]:
        images = [sample[self.field] for sample in samples]
        places, scratch = self._places_for(images), np.empty(_SCRATCH_BYTES, np.uint8)
        targets = [place.transpose(1, 2, 0) for place in places] if self.planar else places
        jobs = [calls_to_write(*each, scratch) for each in zip(images, targets, strict=True)]
        for row, is_done in enumerate(run_natively(jobs)):
            samples[row][self.field] = places[row]
            if is_done:
                continue
            if jobs[row]:
                note_declined(images[row])
            try:
                write_into(images[row], targets[row])
            except BadSampleError as error:
                yield row, error

    def _places_for(self, images: Sequence[Lazy | Array]) -> list[Array]:
        forms = [(image.shape, image.dtype) for image in images]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in forms]
        memory = outbox.empty(sum(sizes), np.uint8)
        return [
            np.ndarray((shape[2], *shape[:2]) if self.planar else shape, dtype, memory, start)
            for (shape, dtype), start in zip(forms, accumulate(sizes, initial=0), strict=False)
        ]


@dataclass(frozen=True)
class RenderClips(TaskStep):
    field: str
    channel_axis: int

    def run(self, samples: Sequence[Sample]) -> Iterator[tuple[int, BadSampleError]]:
        clips = [Frames.of(sample[self.field]) for sample in samples]
        sizes = [math.prod(clip.shape) for clip in clips]
        places = np.split(outbox.empty(sum(sizes), np.uint8), list(accumulate(sizes)))
        for row, (clip, place) in enumerate(zip(clips, places, strict=False)):
            *sides, channels = clip.shape
            sides.insert(len(clip.shape) + self.channel_axis, channels)
            samples[row][self.field] = pixels = place.reshape(sides)
            try:
                clip.write_into(np.moveaxis(pixels, self.channel_axis, -1))
            except BadSampleError as error:
                yield row, error


def rendered_last(program: Program) -> Program:
    """For each image or clip whose resize is followed only by crops, flips and transpositions."""
    if isinstance(program.read, ReadStack):
        return program
    steps, last = list(program.steps), list(program.task_steps)
    for name in program.plan.fields:
        places = [n for n, step in enumerate(steps) if name in step.touches | step.needs]
        transposes, flips = [], []
        while places and _transposes(steps[places[-1]], name):
            transposes.append(places.pop())
        while places and _moves_of(steps[places[-1]], name) == Moves.FLIP:
            flips.append(places.pop())
        if not (places and _ends_lazily(steps, places, name)):
            continue
        steps[places[-1]] = steps[places[-1]].recast(MoveLast)
        for place in flips:
            steps[place] = steps[place].recast(FlipLazily)
        field = program.plan.fields[name]
        last.append(
            RenderClips(name, field.channel_axis)
            if field.clip_axes
            else Render(name, field.layout == "chw")
        )
        for place in transposes:
            del steps[place]
    return replace(program, steps=steps, task_steps=last)


def _transposes(step: Step, name: str) -> bool:
    return type(step) is Transpose and step.field == name


def _moves_of(step: Step, name: str) -> Moves:
    if not (type(step) is Move and step.field == name):
        return Moves.NONE
    image = step.before[name]
    return step.moves if (image.dtype, image.layout) == ("uint8", "hwc") else Moves.NONE


def _ends_lazily(steps: Sequence[Step], places: Sequence[int], name: str) -> bool:
    moves, earlier = _moves_of(steps[places[-1]], name), [steps[n] for n in places[-2:-1]]
    follows_a_resize = any(type(step) is MoveLazily for step in earlier)
    return Moves.RESIZE in moves or (Moves.CROP in moves and follows_a_resize)
