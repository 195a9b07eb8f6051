"""Stretches of long videos."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from feedline._specs.explain import misplaced
from feedline._specs.source import Source
from feedline._specs.sources.composite import Wrapper
from feedline._specs.values import FieldName


class Clips(Wrapper, name="clips"):
    """Each window of so many `seconds` in the videos of `source`, one every `step` seconds.

    `step` is `seconds` by default. Only whole windows count, but a shorter video gives one. `field`
    holds the video, and then the window, for `decode_video` or `decode_audio`. Other fields are
    repeated. `start_field` and `end_field` name fields that bound each sample's stretch of its
    video, in seconds. Without `seconds`, that stretch is the one window. `window_field` names a new
    field that holds the window's start and end.
    """

    _replaced_keys: ClassVar[Mapping[str, str]] = {
        **Source._replaced_keys,
        **dict.fromkeys(("clip_duration", "duration"), "use seconds"),
        "stride": "use step, which is in seconds",
        "frames": "use seconds; frames belongs to the decode_video op",
        "path": "give a source, such as source: {type: video_folder, path: ...}",
    }

    seconds: Annotated[float, Field(ge=0.01, le=1e9)] | None = None
    step: Annotated[float, Field(ge=0.001, le=1e9)] | None = None
    field: FieldName = Field(default="video", kw_only=True)
    start_field: FieldName | None = Field(default=None, kw_only=True)
    end_field: FieldName | None = Field(default=None, kw_only=True)
    window_field: FieldName | None = Field(default=None, kw_only=True)

    @model_validator(mode="after")
    def _check_windows(self) -> Self:
        if self.step and not self.seconds:
            raise misplaced("this is required with step", ("seconds",))
        if not (self.seconds or self.start_field or self.end_field):
            raise misplaced(
                "this is required, unless start_field or end_field is given", ("seconds",)
            )
        return self
