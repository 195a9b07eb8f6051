"""Lists of utterances, as speech toolkits write them."""

from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import model_validator

from feedline._specs.explain import misplaced
from feedline._specs.field_spec import FieldSpec
from feedline._specs.sources.columnar import Tables

_FILTER = "put this source inside a filter, with where: {duration: {min: ..., max: ...}}"


class AudioManifest(Tables, name="audio_manifest"):
    """NeMo's JSON Lines, Lhotse's cuts, or a Kaldi data folder or its `wav.scp` (`audio`, `text`).

    `audio` is the utterance's stretch of its recording, which only `decode_audio` takes. Paths are
    relative to the manifest, or to `root`. `fields` picks and types the other fields, such as
    `text`, `id`, `speaker` and `duration`. It and `class_indexing` are as for `jsonl`.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Tables._replaced_keys,
        **dict.fromkeys(("manifest_filepath", "cuts_path"), "use path"),
        **dict.fromkeys(("min_duration", "max_duration"), _FILTER),
        "sample_rate": "sample_rate belongs to the decode_audio op",
    }

    @model_validator(mode="after")
    def _check_audio(self) -> Self:
        if (self.fields or {}).get("audio", FieldSpec()) != FieldSpec():
            raise misplaced(
                "audio is always the utterance, so it takes no key or type", ("fields", "audio")
            )
        return self
