"""Lhotse's sampler, extractor and SpecAugment in a DataLoader."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from lhotse import AudioSource, CutSet, MonoCut, Recording, WhisperFbank
from lhotse.dataset import DynamicBucketingSampler, OnTheFlyFeatures, SpecAugment

from contenders.audio import loading
from contenders.audio.recipe import MASKS, MAX_SECONDS, MOST_BANDS, MOST_FRAMES, RATE, Recipe
from contenders.recipe import Batches, Setups

BUCKETS = 30
EXTRACTOR = WhisperFbank()
AUGMENT = SpecAugment(None, MASKS, MOST_BANDS, MASKS, MOST_FRAMES, max_frames_mask_fraction=1, p=1)
Read = Callable[[MonoCut], torch.Tensor]


class WholeBatches(torch.utils.data.Dataset):
    """What `K2SpeechRecognitionDataset` does, less its checks and its supervisions."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.features_of = recipe, OnTheFlyFeatures(EXTRACTOR)

    def __getitem__(self, cuts: CutSet) -> tuple[torch.Tensor, int]:
        features, lengths = self.features_of(cuts)
        return (AUGMENT(features) if self.recipe.is_random else features).mT, int(lengths.sum())


class CutByCut(torch.utils.data.Dataset):
    def __init__(self, recipe: Recipe, read: Read) -> None:
        self.recipe, self.read = recipe, read

    def __getitem__(self, cuts: CutSet) -> tuple[torch.Tensor, int]:
        return loading.padded([self.features_of(cut) for cut in cuts])

    def features_of(self, cut: MonoCut) -> torch.Tensor:
        features = EXTRACTOR.extract(self.read(cut), RATE)
        return (AUGMENT(features[None])[0] if self.recipe.is_random else features).T


def cuts_of(recipe: Recipe) -> CutSet:
    rate, cuts = recipe.stored_rate, []
    for file, seconds in recipe.utterances():
        source = AudioSource("file", [0], file)
        cut = Recording(file, [source], rate, round(seconds * rate), seconds).to_cut()
        cuts.append(cut if rate == RATE else cut.resample(RATE))
    return CutSet.from_cuts(cuts)


def endless_batches(recipe: Recipe) -> Iterator[CutSet]:
    if not recipe.is_random:
        yield from itertools.repeat(cuts_of(recipe))
    sampler = DynamicBucketingSampler(
        cuts_of(recipe), max_duration=MAX_SECONDS, num_buckets=BUCKETS, shuffle=True
    )
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        yield from sampler


def batches(recipe: Recipe, dataset: torch.utils.data.Dataset) -> Batches:
    return loading.loaded(dataset, endless_batches(recipe))


def setups(recipe: Recipe) -> Setups:
    def by(read: loading.Read) -> Read:
        return lambda cut: read(cut.recording.sources[0].source)

    datasets = {name: CutByCut(recipe, by(read)) for name, read in loading.readers(recipe).items()}
    datasets["`load_audio`"] = CutByCut(recipe, lambda cut: torch.from_numpy(cut.load_audio()))
    datasets["`OnTheFlyFeatures`"] = WholeBatches(recipe)
    return {name: partial(batches, recipe, dataset) for name, dataset in datasets.items()}
