"""A batch's waveforms as one WAV file, in which they play one after another."""

import numpy as np

from feedline._errors import NotFoundError
from feedline_service.inspecting.contact_sheet import sounds_in
from feedline_service.inspecting.previews import BatchView
from feedline_service.inspecting.wavs import as_wav
from feedline_service.media.audio.waveforms import resampled

_PAUSE_SECONDS = 0.5
_MOST_MIXED_RATE = 48_000  # One odd file must not make all the others huge.


def rows_in_turn(batch: BatchView) -> bytes:
    if not (sounds := [sound.samples() for *_, sound in sounds_in(batch)]):
        raise NotFoundError(
            "these rows have no waveforms to play; ask for a .png instead, or open the server's "
            "page, which plays a sample after each op"
        )
    rates, channels = {rate for _, rate in sounds}, max(len(samples) for samples, _ in sounds)
    common = rates.pop() if len(rates) == 1 else min(max(rates), _MOST_MIXED_RATE)
    parts = []
    for samples, rate in sounds:
        paused = np.pad(samples, ((0, 0), (0, round(_PAUSE_SECONDS * rate))))
        part = paused if rate == common else resampled(paused, rate, common)
        parts.append(np.broadcast_to(part, (channels, part.shape[1])))
    return as_wav(np.concatenate(parts, axis=1), common)
