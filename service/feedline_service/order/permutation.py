"""The shuffle: which sample stands at a position, computed without making the whole order."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from feedline._wire.turns import Words, hashed, scramble

_ROUNDS = 12


def permute(positions: NDArray[np.int64], count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """Where `positions` land under a keyed permutation of range(count).

    It is a Feistel network on a grid just larger than `count`. A point that lands outside the
    range goes round again, which keeps the map one to one.
    """
    keys = [
        xxh3_64_intdigest(b"order" + struct.pack("<4Q", seed, epoch, count, round_number))
        for round_number in range(_ROUNDS)
    ]
    # With an even side the rounds reach odd permutations too. Under 4, they mix too slowly.
    rows = max(4, (math.isqrt(count) + 1) & ~1)
    columns = max(4, -(-count // rows))
    landed = _feistel(positions.astype(np.uint64), rows, columns, keys)
    while (outside := landed >= count).any():
        landed[outside] = _feistel(landed[outside], rows, columns, keys)
    return landed.astype(np.int64)


def permute_each(
    positions: NDArray[np.int64], counts: NDArray[np.int64], keys: Words, *, undo: bool = False
) -> NDArray[np.int64]:
    """Like `permute`, but each position has a count and a key of its own. `undo` is the inverse."""
    rows = np.maximum(4, (np.sqrt(counts).astype(np.int64) + 1) & ~1)
    columns = np.maximum(4, -(-counts // rows))
    round_keys = hashed(np.arange(_ROUNDS)[:, np.newaxis], keys)
    landed, going = positions.copy(), np.flatnonzero(counts > 1)
    while len(going):
        landed[going] = (_undo_feistel if undo else _feistel)(
            landed[going].astype(np.uint64), rows[going], columns[going], round_keys[:, going]
        )
        going = going[landed[going] >= counts[going]]
    return landed


def _feistel(points: Words, rows: Any, columns: Any, keys: Any) -> Words:
    height, width = np.uint64(rows), np.uint64(columns)
    row, column = np.divmod(points, width)
    for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
        row = (row + scramble(column, row_key)) % height
        column = (column + scramble(row, column_key)) % width
    return row * width + column


def _undo_feistel(points: Words, rows: Any, columns: Any, keys: Any) -> Words:
    height, width = np.uint64(rows), np.uint64(columns)
    row, column = np.divmod(points, width)
    for row_key, column_key in zip(keys[-2::-2], keys[::-2], strict=True):
        column = (column + width - scramble(row, column_key) % width) % width
        row = (row + height - scramble(column, row_key) % height) % height
    return row * width + column
