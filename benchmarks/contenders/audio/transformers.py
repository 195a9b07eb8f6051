"""transformers' extractor in a DataLoader, with no padding to 30 seconds. It has no masks."""

import torch
from transformers import WhisperFeatureExtractor

from contenders.audio import loading
from contenders.audio.recipe import BANDS, MOST_BANDS, MOST_FRAMES, RATE, Recipe
from contenders.recipe import Setups

EXTRACTOR = WhisperFeatureExtractor(BANDS)


def extract(recipe: Recipe, waveform: torch.Tensor) -> torch.Tensor:
    features = EXTRACTOR(waveform.numpy(), sampling_rate=RATE, padding="longest").input_features[0]
    for bands in recipe.masks(BANDS, MOST_BANDS):
        features[bands] = 0
    for frames in recipe.masks(features.shape[1], MOST_FRAMES):
        features[:, frames] = 0
    return torch.from_numpy(features)


def setups(recipe: Recipe) -> Setups:
    return loading.with_each_reader(recipe, extract)
