"""Where a loader stands. No I/O."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import xxhash

from feedline._errors import StateError
from feedline._loading.bundles import bundled
from feedline._loading.legs import Leg
from feedline._wire.address import Address, Last

SamplerKind = Literal["sampler", "batch_sampler"]
_RESTARTS_BEFORE_WARNING = 3


class Mark(NamedTuple):
    """What a sampler gave for the steps that were handed over."""

    taken: int
    digest: str


NOTHING_YET = Mark(0, xxhash.xxh3_64_hexdigest(b""))


@dataclass(frozen=True)
class Pinned:
    """What a loader holds fixed of its pipeline, whatever is put on the server later."""

    fingerprint: str
    samples: int
    places: int
    """What an offset counts in an epoch: the samples, or under a budget the batches."""
    shuffle: bool
    last: Last
    seed: int
    batch_size: int
    id_count: int
    own_ordering: str | None
    """What it has besides a shuffle to order an epoch, in words."""
    corrections: tuple[str, ...] = ()
    """Where its source is read otherwise than an earlier release read it."""
    first_item: str | None = None
    description: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "Pinned":
        batch = description["batch"]
        keys = ("fingerprint", "samples", "shuffle", "seed")
        ordering = "the pipeline's group_by" if batch.get("group_by") else None
        if id_count := description.get("id_count"):
            ordering = f"the source's weights, and may give any id from 0 to {id_count - 1}"
        return cls(
            **{key: description[key] for key in keys},
            last=batch["last"],
            places=description.get("batches", description["samples"]),
            batch_size=1 if "batches" in description else batch["size"],
            id_count=id_count or description["samples"],
            own_ordering=ordering,
            corrections=tuple(description.get("corrections", ())),
            first_item=description.get("first_item"),
            description=description,
        )

    @property
    def is_mix(self) -> bool:
        return "mix" in self.description

    def steps_left(self, address: Address) -> int:
        return address.steps_left(self.places, self.last)

    def leg_from(self, address: Address, *, may_bundle: bool) -> Leg:
        leg = Leg(
            address, self.steps_left(address), first_step=address.step(self.places, self.last)
        )
        return bundled(leg, self.places, self.description.get("bundle_rows", 0) * may_bundle)


class Position:
    def __init__(self, epoch: int) -> None:
        self._move(epoch)
        self._first_epoch, self._lag = epoch, 0
        self._counted_from: int | None = None

    def _move(self, epoch: int, offset: int = 0, mark: Mark = NOTHING_YET) -> None:
        self.epoch, self.offset, self._mark = epoch, offset, mark
        self.spent = False
        """The epoch has nothing left: the caller named one that a loaded state had finished."""
        self._just_finished = False
        self._loaded = False
        self._restarts = 0

    @property
    def mark(self) -> Mark:
        """For this epoch. One that has just finished keeps its own only for the state."""
        return self._mark if self.offset or self.spent else NOTHING_YET

    def advance(self, offset: int, mark: Mark) -> None:
        self.offset, self._mark = offset, mark
        self._just_finished = self._loaded = False

    def finish_epoch(self) -> None:
        self._move(self.epoch + 1, mark=self.mark)
        self._just_finished = True

    @property
    def survives_rewind(self) -> bool:
        return self._loaded

    def rewind(self) -> None:
        """Goes back to the start of the epoch, unless a loaded state is yet to be used."""
        if self._loaded or not self.offset:
            return
        self.offset = 0
        self._restarts += 1
        if self._restarts == _RESTARTS_BEFORE_WARNING:
            warnings.warn(
                f"epoch {self.epoch} was left early and started again {self._restarts} times, "
                "with the same batches each time; to go on instead, use loader.forever() or "
                "loader.set_epoch()",
                stacklevel=4,
            )

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.epoch:
            return
        if not self._loaded:
            self._move(epoch)
        elif self._just_finished and epoch == self.epoch + (1 if self.spent else -1):
            self.epoch, self.spent = epoch, not self.spent
        else:
            raise StateError(
                f"set_epoch({epoch}) contradicts the loaded state, which goes on in epoch "
                f"{self.epoch + self.spent}; start the loop at loader.epoch"
            )

    def epoch_for(self, count: int) -> int:
        """The epoch that a framework's own count of epochs stands for.

        Lightning counts an epoch that `max_steps` cut short as done, yet resumes within it. So a
        count beyond a loaded state leaves the state in force, and runs ahead from then on. And a
        count that begins below the loader's own first epoch is counted from there.
        """
        if self._counted_from is None:
            is_behind = count < self.epoch - self._just_finished
            self._counted_from = self._first_epoch if is_behind else 0
        count += self._counted_from
        if self._loaded:
            self._lag = max(0, count - self.epoch - self.spent)
        elif count < self._lag:
            self._lag = 0
        return count - self._lag

    @property
    def next_place(self) -> tuple[int, int]:
        """The epoch and offset of the next batch that there is."""
        return (self.epoch + 1, 0) if self.spent else (self.epoch, self.offset)

    def save(self, positions: int) -> tuple[dict[str, Any], Mark]:
        """`positions` are those of a whole epoch."""
        finished = self._just_finished
        place = {
            "epoch": self.epoch - (finished and not self.spent),
            "offset": positions if finished else self.offset,
            "finished": finished,
        }
        return place, self._mark if finished else self.mark

    def load(self, epoch: int, offset: int, mark: Mark, *, finished: bool) -> None:
        self._move(epoch, offset, mark)
        if finished:
            self.finish_epoch()
        self._loaded = True
