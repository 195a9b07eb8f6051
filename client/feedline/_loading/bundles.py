"""Small batches that are made and sent several at a time.

A rank's next few batches hold the samples of one batch that is a few times as large. So where no
sample depends on its batch, the loader asks for that one, and cuts it up.
"""

from dataclasses import replace

from feedline._batch import Batch
from feedline._loading.legs import Leg

_MOST_BATCHES = 64


def bundled(leg: Leg, samples: int, rows: int) -> Leg:
    """The leg's first whole steps, in bundles of at most `rows`, if it has enough for any."""
    start = leg.start
    whole = min(leg.steps, (samples - start.offset) // start.stride)
    if (size := min(rows // start.batch_size, _MOST_BATCHES, whole)) < 2:
        return leg
    large = replace(start, batch_size=size * start.batch_size)
    return leg._replace(start=large, steps=whole // size, bundle=size)


def cut_up(bundle: Batch, count: int, first_step: int) -> list[Batch]:
    batches, size = [], len(bundle.ids) // count
    for number in range(count):
        rows = slice(number * size, (number + 1) * size)
        batch = Batch({name: values[rows] for name, values in bundle.items()})
        batch.ids, batch.valid, batch.skipped = bundle.ids[rows], bundle.valid[rows], []
        batch.epoch, batch.step = bundle.epoch, first_step + number
        batches.append(batch)
    return batches
