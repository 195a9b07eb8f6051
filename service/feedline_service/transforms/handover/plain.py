"""To any function: the values in order, as arrays, Pillow images or tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from feedline._errors import SpecError
from feedline._specs.user_bases import InputType
from feedline._wire.nested import map_leaves
from feedline._wire.tensors import Array
from feedline_service.fields.field import Field, Fields, Sample
from feedline_service.fields.values import to_value
from feedline_service.transforms.annotations import Annotations

Function = Callable[..., Any]


@dataclass(frozen=True)
class Handover:
    inputs: Fields
    input_type: InputType = "numpy"

    def adapt(self, function: Function) -> Function:
        """Once in each worker."""
        return function

    def call(self, function: Function, given: Sample) -> Any:
        """It returns as a user's op does."""
        return function(*self.arguments(given))

    def result_like(self, name: str, field: Field) -> Field:
        """What is known of an output, from what was known of the field before."""
        if self.input_type == "numpy" or name not in self.pictures or field.layout == "cthw":
            return field
        return replace(field, layout="chw" if self.input_type == "tensor" else "hwc")

    @cached_property
    def pictures(self) -> list[str]:
        return [name for name, field in self.inputs.items() if field.layout and not field.role]

    def named(self, *roles: str) -> list[str]:
        return [name for name, field in self.inputs.items() if field.role in roles]

    @property
    def annotations(self) -> Fields:
        """Those whose rows and pixels belong to the first picture, if they are given as such."""
        if self.input_type == "numpy" or not self.pictures:
            return {}
        names = self.named("boxes", "masks", "mask", "keypoints", "instances")
        return {name: self.inputs[name] for name in names}

    def checked(self, sample: Sample) -> Sample:
        """The inputs. A fault here is not the function's, so it is not told as such."""
        given = {name: sample[name] for name in self.inputs}
        for name in self.pictures if self.input_type == "pil" else ():
            _check_for_pillow(self._hwc(name, given[name]), name)
        if self.annotations:
            Annotations(given, self.annotations, self._size(given)).store()
        return given

    def arguments(self, given: Sample) -> list[Any]:
        """Copies, so that the function may write into them."""
        return [self._argument(name, given) for name in given]

    def restored(self, name: str, value: Any, given: Sample) -> Any:
        """torchvision's keypoints have no flags."""
        field = self.annotations.get(name)
        if field and field.role == "keypoints" and np.shape(value)[-1:] == (2,):
            return _with_flags(to_value(value), given[name][..., 2:], name)
        return value

    def _size(self, given: Sample) -> tuple[int, int]:
        height, width = self.inputs[self.pictures[0]].size_of(given[self.pictures[0]])
        return height, width

    def _hwc(self, name: str, image: Any) -> Any:
        is_chw = self.inputs[name].layout == "chw" and np.ndim(image) == 3
        return image.transpose(1, 2, 0) if is_chw else image

    def _argument(self, name: str, given: Sample) -> Any:
        value = given[name]
        if self.input_type == "numpy" or not isinstance(value, np.ndarray):
            return map_leaves(own_tensor if self.input_type == "tensor" else own_copy, value)
        if name in self.annotations:
            return _annotation(own_tensor(value), self.inputs[name], self._size(given))
        if name not in self.pictures:
            return own_tensor(value) if self.input_type == "tensor" else own_copy(value)
        if self.input_type == "pil":
            value = self._hwc(name, value)
            return Image.fromarray(own_copy(value[..., 0] if value.shape[2:] == (1,) else value))
        field = self.inputs[name]
        is_hwc = field.layout == "hwc" and value.ndim == 3 + field.clip_axes
        tensor = own_tensor(np.moveaxis(value, -1, -3) if is_hwc else value)
        # Of several plain tensors, torchvision would transform only the first.
        is_alone = len(self.pictures) == 1 and not self.annotations
        return tensor if is_alone else _tv_tensors().Image(tensor)


def own_copy(value: Any) -> Any:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else to_value(value)


def rows_of(value: Any, rows: Sequence[int]) -> Any:
    return type(value)(value[row] for row in rows) if isinstance(value, list) else value[rows]


def own_tensor(value: Any) -> Any:
    import torch

    copy = own_copy(value)
    return torch.from_numpy(copy) if isinstance(copy, np.ndarray) else copy


def _tv_tensors() -> Any:
    from torchvision import tv_tensors

    return tv_tensors


def _annotation(tensor: Any, field: Field, size: tuple[int, int]) -> Any:
    if field.role == "boxes":
        return _tv_tensors().BoundingBoxes(tensor, format="XYXY", canvas_size=size)
    if field.role == "keypoints":
        return _tv_tensors().KeyPoints(tensor[..., :2].contiguous(), canvas_size=size)
    return tensor if field.role == "instances" else _tv_tensors().Mask(tensor)


def _with_flags(points: Array, flags: Array, name: str) -> Array:
    if points.shape[:-1] != flags.shape[:-1]:
        raise SpecError(f"it changed the number of {name!r}, so their flags cannot be put back")
    return np.where(flags > 0, np.concatenate([points, flags], axis=-1), 0).astype(flags.dtype)


def _check_for_pillow(image: Any, name: str) -> None:
    shape, dtype = np.shape(image), str(getattr(image, "dtype", type(image).__name__))
    channels = {"uint8": 4, "bool": 1, "uint16": 1, "int32": 1, "float32": 1}.get(dtype, 0)
    if len(shape) not in (2, 3) or (*shape, 1)[2] > channels:
        raise SpecError(
            f"Pillow cannot hold {name!r}, which is {dtype} of shape {list(shape)}; "
            "set input_type to tensor or numpy"
        )
