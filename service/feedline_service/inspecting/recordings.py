"""A look into a recording that is not yet decoded: its facts, and its first seconds."""

from dataclasses import dataclass, replace

from feedline._errors import FeedlineError, SpecError
from feedline_service.core.extents import File, Stretch
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.limits import Limits
from feedline_service.inspecting.sounds import Plot, most_samples, plot_waveform
from feedline_service.inspecting.wording import counted, rounded
from feedline_service.media.audio.waveforms import Undecoded, header_of


@dataclass(frozen=True)
class Opening:
    facts: str
    plot: Plot | None = None
    problem: str | None = None


def opening_of(value: File | Stretch, limits: Limits, side: int) -> Opening:
    facts = f"{len(value.file if isinstance(value, Stretch) else value):,} bytes"
    try:
        found = header_of(value, limits)
        facts = f"{_facts(found)}, {facts}"
        return Opening(facts, _plot(found, side, facts))
    except SpecError:  # An extra is missing, which only a pipeline that decodes must have.
        return Opening(facts)
    except (BadSampleError, ChangedDataError, FeedlineError, OSError) as error:
        return Opening(facts, problem=str(error))


def _facts(found: Undecoded) -> str:
    recording, rate = found.recording, found.rate
    length = f"{rounded(recording.frames / rate)} s" if recording.frames else "an unstated length"
    if found.first or found.end != recording.frames:
        end = f"{rounded(found.end / rate)} s" if found.end else "the end"
        length = f"{rounded(found.first / rate)} to {end} of {length}"
    channels = counted(recording.channels, "channel")
    if found.channels and found.channels != tuple(range(recording.channels)):
        channels = f"channel {' and '.join(map(str, found.channels))} of {recording.channels}"
    return f"{length}, {rate:,} Hz, {channels}"


def _plot(found: Undecoded, side: int, facts: str) -> Plot:
    most = most_samples(found.rate, found.recording.channels, side)
    beyond = found.first + most + 1  # One more, to learn whether a stream of no length goes on.
    read = found.recording.read(found.first, min(found.end or beyond, beyond))
    if not read.size:
        raise BadSampleError("there are no samples in that part of the recording")
    plot = plot_waveform(read[list(found.channels) or slice(None), :most], found.rate, side, facts)
    if read.shape[1] <= most:
        return plot
    part, sound = f"first {rounded(most / found.rate)} s", plot.sound
    undrawn = "; ".join(filter(None, [f"{part} drawn", sound.undrawn]))
    unplayed = "; ".join(filter(None, [f"{part} played", sound.unplayed]))
    return replace(plot, sound=replace(sound, undrawn=undrawn, unplayed=unplayed))
