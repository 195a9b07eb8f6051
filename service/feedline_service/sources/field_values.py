"""One field of many samples, at indexing: from the index if it knows, and else by reading."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from feedline._errors import DataError, SpecError
from feedline._specs.explain import suggest
from feedline._wire.tensors import Array
from feedline_service.core.failures import BadSampleError, ChangedDataError
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Field, Sample
from feedline_service.fields.kinds.nested import Nested
from feedline_service.fields.kinds.stretches import EXCERPT, SEGMENT
from feedline_service.sources.reader import Reader

_AT_ONCE = 1024
_READS_AT_ONCE = 32


def read_value(
    reader: Reader[Any],
    name: str,
    sample_id: int,
    change: Callable[[Sample, Rng], object] = lambda sample, rng: None,
) -> Any:
    """None for a bad sample, which will fail, or be skipped, when its turn comes."""
    try:
        sample = reader.read(sample_id, rng := Rng(0, 0, sample_id, 0))
        change(sample, rng)
        return sample[name]
    except BadSampleError:
        return None
    except (OSError, ChangedDataError) as error:
        raise DataError(f"cannot read {reader.name(sample_id)}: {error}") from None


@dataclass
class FieldValues:
    reader: Reader[Any]
    report: Callable[[int], None]
    unreadable: list[int] = field(default_factory=list)
    """The bad samples that have been met, and passed over."""

    def type_of(self, name: str) -> Field:
        fields = self.reader.index.summary.fields
        if name not in fields:
            raise SpecError(f"the source has no field {name!r}; {suggest(name, fields)}")
        if fields[name].kind is EXCERPT:
            raise SpecError(
                f"{name!r} is a stretch of a video, which has no value to judge by; "
                "put this source inside clips"
            )
        if fields[name].kind is SEGMENT:
            raise SpecError(
                f"{name!r} is a stretch of a recording, which has no value to judge by; "
                "a filter can judge its duration"
            )
        return fields[name]

    def is_indexed(self, name: str) -> bool:
        return self.reader.indexed_values(name) is not None

    def chunks(self, name: str, wanted: Array) -> Iterator[tuple[Array, Array]]:
        """The ids and values of the samples that `wanted` marks.

        The values have one axis. Unless each is a single number, they are objects.
        """
        declared = self.type_of(name)
        dtype = declared.dtype if declared.dtype and declared.shape == () else object
        for ids, values in self._raw_chunks(name, wanted):
            if (
                isinstance(values, np.ndarray)
                and values.dtype.kind in "biuf"
                and declared.shape == ()
            ):
                yield ids, values.astype(dtype, copy=False)
                continue
            good = np.array([value is not None for value in values], bool)
            self.unreadable += ids[~good].tolist()
            yield ids[good], np.fromiter(compress(values, good), dtype)

    def _raw_chunks(self, name: str, wanted: Array) -> Iterator[tuple[Array, Any]]:
        known = self.reader.indexed_values(name)
        stream = iter(() if known is None else known)
        with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
            spread: Callable[..., Iterator[Any]] = threads.map if self.reader.is_remote else map
            for start in range(0, len(wanted), _AT_ONCE):
                self.report(start)
                marks = wanted[start : start + _AT_ONCE]
                ids = start + np.flatnonzero(marks)
                if isinstance(known, np.ndarray):
                    yield ids, known[ids]
                elif known is not None:
                    yield ids, list(compress(islice(stream, len(marks)), marks))
                else:
                    yield ids, list(spread(partial(read_value, self.reader, name), ids.tolist()))

    def classes(self, name: str) -> Array:
        """Numbers the field's values in order of first appearance. A bad sample gets -1."""
        return self.distinct(name)[1]

    def distinct(self, name: str) -> tuple[list[Any], Array]:
        """The field's different values, and the samples' `classes`, which index them."""
        declared = self.type_of(name)
        if declared.shape not in ((), (1,), (None,)) or isinstance(declared.kind, Nested):
            raise SpecError(f"the field {name!r} is not one number or text for each sample")
        numbers: dict[Any, int] = {}
        classes = np.full(len(self.reader), -1)
        for ids, values in self.chunks(name, np.ones(len(self.reader), bool)):
            plain = values.tolist()
            if declared.shape:
                plain = list(map(partial(self._only, name), ids.tolist(), plain))
            classes[ids] = [numbers.setdefault(value, len(numbers)) for value in plain]
        return list(numbers), classes

    def _only(self, name: str, sample_id: int, values: Any) -> Any:
        """Records store even a single label as a list."""
        if len(values) != 1:
            raise SpecError(
                f"the field {name!r} must be one number or text for each sample, but "
                f"{self.reader.name(sample_id)} has {len(values)}"
            )
        return values[0]

    def refuse_unreadable(self, skips: bool) -> None:
        """For a source that would leave them out, so that no batch could ever report them."""
        if self.unreadable and not skips:
            raise DataError(f"found {self._complaint()} (on_error: skip would leave them out)")

    def warnings(self) -> list[str]:
        return [f"left out {self._complaint()}"] if self.unreadable else []

    def _try(self, sample_id: int) -> None:
        """Raises whatever made it unreadable."""
        self.reader.read(sample_id, Rng(0, 0, sample_id, 0))

    def _complaint(self) -> str:
        first, reason = min(self.unreadable), ""
        try:
            self._try(first)
        except (BadSampleError, OSError) as error:
            reason = f": {error}"
        count, name = len(self.unreadable), self.reader.name(first)
        return f"{count:,} sample(s) that cannot be read, such as {name}{reason}"
