"""Packed rows as flash attention and transformers' padding-free path take them."""

from collections.abc import Mapping
from typing import Any

import torch

from feedline._errors import UsageError

_UNLEARNT = -100


def padding_free(batch: Mapping[str, Any]) -> dict[str, Any]:
    """A batch of packed rows as one row with no padding, for `model(**padding_free(batch))`.

    It gives `input_ids`, `labels`, `position_ids`, `cu_seq_lens_q`, `cu_seq_lens_k`,
    `max_length_q`, `max_length_k` and `use_cache`. Rows with no `labels` have all their tokens
    learnt. Fillers are left out, or have no labels if the batch holds nothing else.
    """
    if missing := {"input_ids", "segment_ids", "position_ids"} - batch.keys():
        raise UsageError(f"padding_free takes packed rows, and this batch has no {min(missing)!r}")
    is_token = torch.as_tensor(batch["segment_ids"]) > 0
    if is_token.ndim != 2:
        raise UsageError("padding_free takes a batch of rows, and not one row")
    valid = torch.as_tensor(getattr(batch, "valid", [True]), device=is_token.device)
    is_token &= (valid | ~valid.any())[:, None]
    ids, positions, labels = (
        torch.as_tensor(batch.get(name, batch["input_ids"]))[is_token].long()
        for name in ("input_ids", "position_ids", "labels")
    )
    starts = (positions == 0).nonzero()[:, 0]
    bounds = torch.cat([starts, starts.new_tensor([len(ids)])]).int()
    longest = int(positions.max()) + 1
    return {
        "input_ids": ids[None],
        "labels": labels.masked_fill((positions == 0) | ~valid.any(), _UNLEARNT)[None],
        "position_ids": positions[None],
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        # With a cache, transformers' other attentions do not look for documents in the positions.
        "use_cache": False,
    }
