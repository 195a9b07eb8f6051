"""Ops for videos and their clips."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from feedline._specs.op import FieldOp
from feedline._specs.values import Count, FieldName, Whole, expecting

_Few = Annotated[Count, Field(le=1 << 24)]


class DecodeVideo(FieldOp, name="decode_video"):
    """Turns a video file into a clip: uint8 RGB of shape `[frames, H, W, 3]`.

    It takes every `stride`-th frame, or with `fps` the frames that are on show at that rate.
    `stride: spread` takes one from each of `frames` equal segments. `frames: null` goes on to the
    video's end. `start` places the clip, or with `spread` each frame within its segment. It may be
    a frame's number, and `keyframe` is a random key frame, which is cheaper and less varied.
    `clips` gives so many, evenly spaced, on a new first axis. `short` says what happens when the
    video ends too soon. `indices_field` and `times_field` name new fields with the frames' numbers,
    as int64, and their seconds from the first frame, as float64.
    """

    field: FieldName = Field(default="video", kw_only=True)
    frames: _Few | None = None
    stride: Annotated[_Few | Literal["spread"], expecting("a whole number above 0, or spread")] = 1
    fps: Annotated[float, Field(ge=1e-6, le=1e6)] | None = None
    start: Annotated[
        Literal["random", "center", "keyframe"] | Annotated[Whole, Field(lt=1 << 32)],
        expecting("random, center, keyframe or a frame's number"),
    ] = "random"
    clips: _Few | None = None
    short: Literal["repeat_last", "loop", "error"] = "repeat_last"
    indices_field: FieldName | None = None
    times_field: FieldName | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        is_spread = self.stride == "spread"
        if self.fps and self.stride != 1:
            raise ValueError("give stride or fps, not both")
        if not self.frames and (is_spread or self.clips or self.start in ("center", "keyframe")):
            raise ValueError("say how many frames to take; with null there is nothing to place")
        if (is_spread or self.clips) and self.start not in ("random", "center"):
            placed = "clips are spaced evenly" if self.clips else "spread covers the whole video"
            raise ValueError(f"start cannot be {self.start}, since {placed}")
        if self.indices_field and self.indices_field == self.times_field:
            raise ValueError("indices_field and times_field need different names")
        return self


class ToCthw(FieldOp, name="to_cthw"):
    """Moves a clip's channels before its frames, `[C, T, H, W]`, as 3D convolutions take them.

    Only `normalize` and `cast` may follow it.
    """
