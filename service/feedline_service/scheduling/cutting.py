"""Cuts a pipeline's samples into batches by its `max_tokens` or `max_seconds`."""

from collections.abc import Callable, Mapping

import numpy as np

from feedline._specs.explain import misplaced
from feedline._specs.pipeline import PipelineSpec
from feedline._specs.values import MAX_BATCH_SIZE
from feedline_service.fields.field import Fields
from feedline_service.fields.padding import Padding
from feedline_service.indexing.durations import PER_SECOND, SPREAD, padded_durations, timed_fields
from feedline_service.indexing.lengths import measured_fields
from feedline_service.order.budgeting import MOST_PADDING, Budgeting
from feedline_service.order.grouping import Groups


def budgeting_of(
    spec: PipelineSpec,
    groups: Groups | None,
    fields: Fields,
    paddings: Mapping[str, Padding],
    name_of: Callable[[int], str],
) -> Budgeting | None:
    if not (groups and (key := spec.batch._budget_key)):
        return None
    batch, measured = spec.batch, groups.values
    assert measured is not None
    if batch.max_tokens:
        names = paddings.keys() & measured_fields(batch, fields)
        sides = (np.array(paddings[name].sides(measured)) for name in names)
        lengths = np.max([measured, *sides], axis=0)
        budget, most_padding, takes = batch.max_tokens, MOST_PADDING, f"{lengths[-1]:,} tokens"
        advice = "cut long samples with the max_length of chat or tokenize"
    else:
        sounds = timed_fields(batch, fields).items()
        padded = (padded_durations(measured, s, paddings[n]) for n, s in sounds if n in paddings)
        lengths = np.max([measured, *padded], axis=0)
        budget, most_padding = round((batch.max_seconds or 0) * PER_SECOND), MOST_PADDING - SPREAD
        takes = f"up to {lengths[-1] / PER_SECOND:,.2f} seconds"
        advice = "filter the source by duration, or add crop_audio"
    if lengths[-1] > budget:
        longest = name_of(int(groups.in_order(np.array([-1]))[0]))
        reason = f"{longest} takes {takes}, which is more than a batch may; raise this, or {advice}"
        raise misplaced(reason, ("batch", key))
    most = batch.size if batch.size > 1 else MAX_BATCH_SIZE
    return Budgeting(groups.bounds, lengths, budget, most, spec.shuffle, most_padding)
