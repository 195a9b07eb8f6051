"""A batch as a safetensors file: how fields are laid out as tensors, and read back."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from feedline._batch import Batch, SkippedSample
from feedline._errors import FeedlineError
from feedline._wire.buffers import Allocate
from feedline._wire.finishing import FinishingStep, finish_column
from feedline._wire.masks import PackedMasks
from feedline._wire.nested import unpack_list
from feedline._wire.tensors import Array, Tensor, read_tensors, write_tensors

VERSION = 1
Encoding = Literal["dense", "ragged", "text", "bytes", "masks", "dict", "tuple", "list"]
NESTED_ENCODINGS = ("dict", "tuple", "list")

_STRUCTURES, _MEMBERS = ("dict", "tuple"), "feedline.members."
_IDS, _VALID = "feedline.ids", "feedline.valid"
_SHAPES, LENGTHS = "feedline.shapes.", "feedline.lengths."


@dataclass(frozen=True)
class Column:
    """One field of a batch, as it travels."""

    encoding: Encoding
    values: Tensor
    shapes: Array | None = None
    """Each sample's true shape. A dense field has them only if it is padded."""
    lengths: Array | None = None
    """The bytes of each string, or of each sample's masks."""
    finish: Sequence[FinishingStep] = ()
    members: Mapping[Any, "Column"] = dataclasses.field(default_factory=dict)
    """Of a dict or a tuple, which has no values of its own."""

    def parts(self) -> Iterator["Column"]:
        yield self
        for member in self.members.values():
            yield from member.parts()


class Received(NamedTuple):
    """One field of a batch, as it arrived."""

    encoding: Encoding
    values: Array
    shapes: Array | None
    lengths: Array | None

    def samples(self) -> Any:
        return unpack(*self)


Finish = Callable[[Received, Sequence[FinishingStep]], Any]


def finish_field(
    field: Received, steps: Sequence[FinishingStep], allocate: Allocate = np.empty
) -> Any:
    return finish_column(field.samples(), steps, allocate)


def member_name(name: str, key: str | int) -> str:
    """Its tensor's. No field can have such a name, and no two members the same."""
    outer = name if name.startswith(_MEMBERS) else _MEMBERS + quote(name, safe="")
    return f"{outer}/{quote(str(key), safe='')}"


def write_payload(
    columns: Mapping[str, Column],
    ids: Array,
    valid: Array,
    facts: Mapping[str, Any],
    dumps: Callable[[Any], str] | None = None,
) -> list[memoryview]:
    tensors = {_IDS: Tensor.of(ids), _VALID: Tensor.of(valid)}
    fields = {name: _add(tensors, name, column) for name, column in columns.items()}
    about = {"version": VERSION, **facts, "fields": fields}
    text = dumps(about) if dumps else json.dumps(about, separators=(",", ":"))
    return write_tensors(tensors, {"feedline": text})


# Not nested in its caller: a closure that calls itself would hold the batch until a collection.
def _add(tensors: dict[str, Tensor], name: str, column: Column) -> dict[str, Any]:
    entry: dict[str, Any] = {"encoding": column.encoding, "finish": column.finish}
    if column.encoding in _STRUCTURES:
        members = column.members.items()
        return entry | {"members": {k: _add(tensors, member_name(name, k), m) for k, m in members}}
    tensors[name] = column.values
    for prefix, array in ((_SHAPES, column.shapes), (LENGTHS, column.lengths)):
        if array is not None:
            tensors[prefix + name] = Tensor.of(array)
    return entry


def read_payload(
    payload: NDArray[np.uint8],
    finish: Finish = finish_field,
) -> tuple[Batch, dict[str, Any]]:
    """The finished batch, and what the server says about it."""
    tensors, metadata = read_tensors(payload)
    about = json.loads(metadata["feedline"])
    if about["version"] != VERSION:
        raise FeedlineError(f"the server sends batches of version {about['version']}; upgrade")

    batch = Batch()
    for name, field in about["fields"].items():
        batch[name], shapes = _read(tensors, name, field, finish)
        if shapes is not None:
            batch.shapes[name] = shapes
    # Copies, so that someone who collects ids does not keep every batch's pixels alive.
    batch.ids, batch.valid = tensors[_IDS].copy(), tensors[_VALID].copy()
    batch.epoch, batch.step = about["epoch"], about["step"]
    batch.skipped = [
        SkippedSample(entry["id"], entry["name"], entry["op"], entry["reason"])
        for entry in about["skipped"]
    ]
    return batch, about


def _read(
    tensors: Mapping[str, Array], name: str, field: Mapping[str, Any], finish: Finish
) -> tuple[Any, Any]:
    """The finished values, and their true shapes if they have any."""
    if field["encoding"] in _STRUCTURES:
        members = {
            key: _read(tensors, member_name(name, key), member, finish)
            for key, member in field["members"].items()
        }
        values, shapes = ({k: pair[side] for k, pair in members.items()} for side in (0, 1))
        is_dict = field["encoding"] == "dict"
        return (values, shapes) if is_dict else (tuple(values.values()), tuple(shapes.values()))
    true = tensors.get(_SHAPES + name)
    received = Received(field["encoding"], tensors[name], true, tensors.get(LENGTHS + name))
    return finish(received, field["finish"]), None if true is None else true.copy()


def unpack(encoding: Encoding, values: Array, shapes: Array | None, lengths: Array | None) -> Any:
    """A stack if the field is dense, else a list of its samples."""
    if encoding == "dense" or shapes is None:
        return values
    if lengths is None:
        pieces = _split(values, shapes.prod(axis=1))
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=True)]
    if encoding == "list":
        return list(map(unpack_list, _split(values, lengths)))
    if encoding == "masks":
        return list(map(PackedMasks, _split(values, lengths), map(tuple, shapes.tolist())))
    raw = (piece.tobytes() for piece in _split(values, lengths))
    strings = (string.decode() for string in raw) if encoding == "text" else raw
    if shapes.shape[1] == 0:
        return list(strings)
    return [list(islice(strings, count)) for count in shapes[:, 0].tolist()]


def _split(values: Array, sizes: Array) -> list[Array]:
    return [values[start:end] for start, end in pairwise([0, *sizes.cumsum().tolist()])]
