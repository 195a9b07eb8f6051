"""Lhotse's cuts. One that is more than a stretch of one file is refused, never approximated."""

from typing import Any

import msgspec

from feedline._errors import DataError
from feedline_service.core.failures import BadSampleError
from feedline_service.sources.audio.utterances import (
    TEXT_KEY,
    Seconds,
    Utterance,
    checked,
)

_PLAIN_CUTS = ("Cut", "MonoCut", "MultiCut")
_SHARED_KEYS = ("speaker", "language", "gender")
_SLACK_SECONDS = 0.01
"""How far a supervision may cross its cut's edge, since times are often rounded."""
_SAVE = "write the cuts' audio to files with Lhotse's CutSet.save_audios, and read the new cuts"


class _Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any = None
    """A path only if the type is `file`."""


class _Recording(msgspec.Struct):
    sources: list[_Source]
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    start: float
    duration: Seconds
    text: str | None = None


class _Cut(msgspec.Struct):
    id: str
    start: Seconds
    duration: Seconds
    channel: int | list[int]
    recording: _Recording | None = None
    supervisions: list[_Supervision] = []


def is_cut(document: dict[str, Any]) -> bool:
    return str(document.get("type")).endswith("Cut")


def refuse_other_manifests(document: dict[str, Any]) -> None:
    for key, kind in (("sources", "recording"), ("recording_id", "supervision or its features")):
        if key in document and "duration" in document:
            raise DataError(
                f"it is a Lhotse {kind}, not a cut; make cuts with: lhotse cut simple "
                "-r recordings.jsonl.gz -s supervisions.jsonl.gz cuts.jsonl.gz"
            )


def utterance_of(document: dict[str, Any]) -> Utterance:
    if (kind := document["type"]) not in _PLAIN_CUTS:
        raise DataError(f"a {kind} is not a stretch of one file; {_SAVE}")
    cut = checked(document, _Cut)
    if not cut.duration:
        raise BadSampleError("its duration is 0")
    path, channels = _file_of(cut)
    said, fault = _transcript_of(cut)
    keys = _shared_by(document.get("supervisions", ())) | said | document
    seconds = cut.duration
    return Utterance(path, keys, cut.start, seconds, seconds, channels, id=cut.id, text_fault=fault)


def _file_of(cut: _Cut) -> tuple[str, tuple[int, ...]]:
    """Its path, and which of its own channels to keep unless all are."""
    if not (recording := cut.recording):
        raise DataError("the cut has no recording, and stored features are not read")
    if recording.transforms:
        names = ", ".join(str(each.get("name")) for each in recording.transforms)
        raise DataError(
            f"its recording has transforms ({names}); read the cuts from before them and use ops "
            f"such as random_speed, or {_SAVE}"
        )
    wanted = {cut.channel} if isinstance(cut.channel, int) else set(cut.channel)
    sources = [each for each in recording.sources if wanted.intersection(each.channels)]
    if not sources or wanted.difference(*(each.channels for each in sources)):
        raise BadSampleError(f"its recording has no channel {cut.channel}")
    source, *others = sources
    if source.type != "file":
        never = ", and Feedline never runs one" * (source.type == "command")
        raise DataError(f"its recording's source is of the type {source.type!r}{never}; {_SAVE}")
    if others:
        raise DataError(
            f"its channels are in {len(sources)} files; make a cut of each with Lhotse's "
            f"MultiCut.to_mono, or {_SAVE}"
        )
    kept = tuple(place for place, each in enumerate(source.channels) if each in wanted)
    if not (source.source and isinstance(source.source, str)):
        raise BadSampleError("its recording's source is not a path")
    return source.source, kept if len(kept) < len(source.channels) else ()


def _transcript_of(cut: _Cut) -> tuple[dict[str, str], str]:
    """The text under its key if there is any, and any reason that it is not what the cut holds."""
    texts, fault = list[str | None](), ""
    for each in sorted(cut.supervisions, key=lambda each: each.start):
        end = each.start + each.duration
        is_within = each.start >= -_SLACK_SECONDS and end <= cut.duration + _SLACK_SECONDS
        is_outside = end <= _SLACK_SECONDS or each.start >= cut.duration - _SLACK_SECONDS
        if is_outside and not is_within:
            continue
        texts.append(each.text)
        if each.text and not is_within:
            fault = (
                f"a supervision runs from {each.start:g} to {end:g} s in a cut of "
                f"{cut.duration:g} s, so its text has words that the audio lacks; cut with "
                "Lhotse's trim_to_supervisions(keep_overlapping=False), or leave text out of fields"
            )
    if texts.count(None) == len(texts):
        return {}, ""
    if None in texts:
        fault = "only some of its supervisions have text; add the rest, or leave text out of fields"
    return {TEXT_KEY: " ".join(filter(None, texts))}, fault


def _shared_by(supervisions: list[dict[str, Any]]) -> dict[str, Any]:
    """What all of them say alike holds for the cut."""
    found = {key: [each.get(key) for each in supervisions] for key in _SHARED_KEYS}
    return {
        key: values[0]
        for key, values in found.items()
        if values and values[0] is not None and values.count(values[0]) == len(values)
    }
