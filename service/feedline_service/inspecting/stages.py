"""A chain as it was written, with no rewrite: its ops one by one, and how to read their results."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

from feedline._errors import FeedlineError
from feedline._specs.op import Op
from feedline._wire.finishing import FinishingStep
from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.execution.runner import Runner
from feedline_service.fields.field import Fields, Sample
from feedline_service.inspecting.fates import Fates, fates_before
from feedline_service.inspecting.video_tables import Tables
from feedline_service.media import tokenizer
from feedline_service.transforms.audio_steps import DecodeAudio
from feedline_service.transforms.chain import Chain
from feedline_service.transforms.kernels.chat import Converse
from feedline_service.transforms.kernels.detection import ConvertBoxes
from feedline_service.transforms.kernels.flow import Constant, Copy
from feedline_service.transforms.kernels.labels import MultiHot
from feedline_service.transforms.kernels.text import LookUp
from feedline_service.transforms.kernels.tokenize import Encode
from feedline_service.transforms.kernels.user import Call
from feedline_service.transforms.steps import Arithmetic, Rename, Step, run_steps
from feedline_service.transforms.video_steps import DecodeVideo

CLASS_FIELDS = ("label", "labels")
VIDEO_FIELD, AUDIO_FIELD = "video", "audio"


@dataclass(frozen=True)
class Meaning:
    """What a field's numbers stand for, which its type does not tell."""

    classes: Mapping[int, str] | None = None
    spell: Callable[[list[int]], str] | None = None
    """Gives the text of a run of tokens."""
    arithmetic: tuple[FinishingStep, ...] = ()
    """What has been done to the values since they were stored or decoded."""
    was_uint8: bool = False
    conversion: ConvertBoxes | None = None
    is_multi_hot: bool = False
    tables: Tables | None = None
    """Only for a video that is not yet decoded. Other bytes are never handed to FFmpeg."""
    audio_limits: Limits | None = None
    """Likewise, only for a recording that is not yet decoded."""
    fps: float | None = None
    times_field: str | None = None
    """Either tells a clip's pace."""


@dataclass(frozen=True)
class Stage:
    """The source, or one op. Those within `compose` and `views` have stages of their own."""

    name: str
    place: str
    parameters: dict[str, Any]
    steps: Sequence[Step]
    fields: Fields
    meanings: Mapping[str, Meaning]


_stages: WeakKeyDictionary[Runner, list[Stage]] = WeakKeyDictionary()


def stages_of(runner: Runner, transforms: Sequence[Op]) -> list[Stage]:
    """Kept, since a user's op may be slow to load."""
    if runner not in _stages:
        tables = Tables(runner.reader.site.limits, runner.program.steps)
        _stages[runner] = _with_files_told(list(_lower(runner, transforms, tables)), tables)
    return _stages[runner]


def follow(runner: Runner, stages: Sequence[Stage], rng: Rng, sample_id: int) -> Iterator[Sample]:
    """The sample after each stage. It raises what reading or an op raises."""
    sample = runner.reader.read(sample_id, rng)
    for stage in stages:
        run_steps(stage.steps, sample, rng)
        yield dict(sample)


def _with_files_told(stages: Sequence[Stage], tables: Tables) -> list[Stage]:
    """The decoder that a file goes to says more than its field's name. With both, it is a video."""
    told: list[Stage] = []
    fates: Fates = {}
    for stage in reversed(stages):
        files = {
            name: meaning
            for decoder, meaning in (
                (DecodeAudio, Meaning(audio_limits=tables.limits)),
                (DecodeVideo, Meaning(tables=tables)),
            )
            for name, fate in fates.items()
            if any(isinstance(step, decoder) for step in fate)
        }
        told.append(replace(stage, meanings={**stage.meanings, **files}))
        fates = fates_before(stage.steps, fates)
    return told[::-1]


def _lower(runner: Runner, transforms: Sequence[Op], tables: Tables) -> Iterator[Stage]:
    summary, source = runner.index.summary, runner.reader.source
    chain = Chain(summary.fields, runner.reader.site.limits, runner.vocabularies)
    chain.notes.masks_are_pictures = runner.plan.notes.masks_are_pictures
    classes = {label: name for name, label in summary.about.get("classes", {}).items()}
    meanings = {
        name: Meaning(classes=classes if name in CLASS_FIELDS or field.role == "mask" else None)
        for name, field in summary.fields.items()
    }
    by_name = {
        VIDEO_FIELD: Meaning(tables=tables),
        AUDIO_FIELD: Meaning(audio_limits=tables.limits),
    }
    meanings |= {name: by_name[name] for name in meanings.keys() & by_name}
    if "input_ids" in meanings and runner.reader.tokenizer:
        # The index keeps only the ids. If the tokenizer has gone since, they show as numbers.
        with contextlib.suppress(FeedlineError):
            site = runner.reader.site
            definition = tokenizer.fetch(runner.reader.tokenizer, site.read_file, site.limits)
            meanings["input_ids"] = _tokens_of(definition)
    yield Stage(source._name, "source", _parameters(source), (), dict(chain.fields), meanings)

    for position, outer in enumerate(transforms):
        known = len(chain.steps)
        chain.extend([outer], position)
        groups = [
            list(steps) for _, steps in groupby(chain.steps[known:], lambda step: step.origin.path)
        ]
        results = [*(steps[0].before for steps in groups[1:]), dict(chain.fields)]
        for steps, fields in zip(groups or [[]], results, strict=True):
            path = steps[0].origin.path.decode() if steps else str(position)
            op = (steps[0].origin.op if steps else None) or outer
            for step in steps:
                meanings = meanings | _changed_by(step, meanings, runner.vocabularies.by_path)
            meanings = {name: meanings.get(name, Meaning()) for name in fields}
            place = ".".join(f"transforms[{part}]" for part in path.split("."))
            lent = [tables.lent_to(step) for step in steps]
            yield Stage(op._name, place, _parameters(op), lent, fields, meanings)


def words_of(vocabulary: Sequence[str]) -> Meaning:
    return Meaning(spell=lambda ids: " ".join(vocabulary[n] for n in ids if n < len(vocabulary)))


def _tokens_of(definition: str) -> Meaning:
    return Meaning(spell=lambda ids: tokenizer.load(definition).decode(ids))


def _parameters(spec: Any) -> dict[str, Any]:
    return {key: value for key, value in spec._document().items() if key != spec._key}


def _changed_by(
    step: Step, before: Mapping[str, Meaning], vocabularies: Mapping[str, Any]
) -> dict[str, Meaning]:
    match step:
        case Rename(former_names):
            return {new: before[old] for new, old in former_names.items()}
        case Copy(name, copies):
            return dict.fromkeys(copies, before[name])
        case Arithmetic(name, finish):
            so_far = before[name]
            was_uint8 = so_far.was_uint8 or step.before[name].dtype == "uint8"
            return {
                name: replace(so_far, arithmetic=(*so_far.arithmetic, finish), was_uint8=was_uint8)
            }
        case DecodeVideo(name, op):
            return {name: Meaning(fps=op.fps, times_field=op.times_field)}
        case DecodeAudio(name):
            return {name: Meaning()}
        case LookUp(name, ids):
            return {name: words_of(list(ids))}
        case MultiHot(name):
            return {name: Meaning(before[name].classes, is_multi_hot=True)}
        case Encode() | Converse():
            names = [step.field] if isinstance(step, Encode) else step.ids_fields
            table = vocabularies[step.origin.path.decode()]["table"]
            return dict.fromkeys(names, _tokens_of(table["definition"]))
        case ConvertBoxes(name):
            return {name: Meaning(conversion=step)}
        case Call() | Constant():  # Their numbers may stand for something else now.
            made = step.outputs if isinstance(step, Call) else step.touches
            kept = (name for name in made if name in before)
            return {n: replace(before[n], classes=None, spell=None, fps=None) for n in kept}
    return {}
