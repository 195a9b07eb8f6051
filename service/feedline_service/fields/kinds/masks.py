"""Instance masks, which stay as small patches until the client expands them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._wire.masks import pack_masks
from feedline._wire.payload import Column
from feedline._wire.tensors import Array
from feedline_service.fields.collation import Collation, joined
from feedline_service.fields.kind import Kind, Place
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.packing import PackedValues
from feedline_service.media.images.masks import Masks, Patch


class InstanceMasks(Kind):
    name, index_version, is_numbers = "masks", 1, True

    def holds(self, value: Any) -> bool:
        return isinstance(value, Masks)

    def dtype_of(self, value: Masks) -> str:
        return "uint8"

    def shape_of(self, value: Masks) -> tuple[int, ...]:
        return value.shape

    def bytes_of(self, value: Masks) -> int:
        return sum(patch.pixels.nbytes for patch in value.patches)

    def store(self, value: Masks, place: Place) -> list[Any]:
        patches = [[int(y), int(x), ARRAY.store(pixels, place)] for y, x, pixels in value.patches]
        return [*map(int, value.size), patches]

    def load(self, stored: list[Any], entry: memoryview) -> Masks:
        height, width, patches = stored
        return Masks((height, width), [Patch(y, x, ARRAY.load(at, entry)) for y, x, at in patches])

    def pack(self, values: Sequence[Masks]) -> PackedValues:
        strings = [pack_masks(masks.patches) for masks in values]
        return PackedValues.of_strings(self, strings, [masks.shape for masks in values])

    def counts(self, packed: PackedValues) -> Array:
        return np.ones(len(packed.shapes), np.int64)

    def collate(self, parts: Sequence[PackedValues], collation: Collation) -> Column:
        return collation.fitted(joined("masks", parts, [{"op": "expand_masks"}, *collation.finish]))


MASKS = InstanceMasks()
