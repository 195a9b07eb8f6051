"""What the DataLoaders share: the loader itself, and the ways from a file to a waveform."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import soundfile
import soxr
import torch
import torchaudio

from contenders.audio.recipe import BANDS, RATE, Features, Recipe, Utterance
from contenders.recipe import Batches, Setups
from harness import CORES

torch.set_num_threads(1)

Read = Callable[[str], torch.Tensor]
Extract = Callable[[Recipe, torch.Tensor], torch.Tensor]
"""From a waveform to its masked [bands, frames]. One at a time they stay in the cache."""
resampler_from = cache(partial(torchaudio.transforms.Resample, new_freq=RATE))


def with_soxr(file: str) -> torch.Tensor:
    samples, rate = soundfile.read(file, dtype="float32")
    return torch.from_numpy(samples if rate == RATE else soxr.resample(samples, rate, RATE))


def with_torchaudio(file: str) -> torch.Tensor:
    samples, rate = soundfile.read(file, dtype="float32")
    return resampler_from(rate)(torch.from_numpy(samples))


def with_torchcodec(file: str) -> torch.Tensor:
    """It is what `torchaudio.load` and Hugging Face's datasets decode with."""
    from torchcodec.decoders import AudioDecoder  # Only this set-up needs FFmpeg.

    return AudioDecoder(file, sample_rate=RATE).get_all_samples().data[0]


def padded(features: Sequence[torch.Tensor]) -> tuple[torch.Tensor, int]:
    """Straight into shared memory, which starts as zeros, as `default_collate` stacks."""
    lengths = [each.shape[1] for each in features]
    shape = torch.Size([len(features), BANDS, max(lengths)])
    storage = torch.UntypedStorage._new_shared(shape.numel() * torch.float32.itemsize)
    batch = torch.empty(0).set_(storage).view(shape)
    for row, each in zip(batch, features, strict=True):
        row[:, : each.shape[1]] = each
    return batch, sum(lengths)


class Speech(torch.utils.data.Dataset):
    def __init__(self, recipe: Recipe, read: Read, extract: Extract) -> None:
        self.recipe, self.read, self.extract = recipe, read, extract

    def __getitem__(self, batch: list[Utterance]) -> tuple[torch.Tensor, int]:
        return padded([self.extract(self.recipe, self.read(each.file)) for each in batch])


def loaded(dataset: torch.utils.data.Dataset, sampler: object) -> Batches:
    """The order has no end, so the workers are started only once."""
    for values, frames in torch.utils.data.DataLoader(
        dataset, batch_size=None, sampler=sampler, num_workers=CORES, in_order=False, timeout=60
    ):
        yield Features(values.numpy(), frames)


def readers(recipe: Recipe) -> dict[str, Read]:
    if recipe.stored_rate == RATE:
        return {"soundfile": with_soxr, "torchcodec": with_torchcodec}
    return {
        "soundfile and soxr": with_soxr,
        "soundfile and torchaudio's resampler": with_torchaudio,
        "torchcodec": with_torchcodec,
    }


def with_each_reader(recipe: Recipe, extract: Extract) -> Setups:
    return {
        name: partial(loaded, Speech(recipe, read, extract), recipe.endless_batches())
        for name, read in readers(recipe).items()
    }
