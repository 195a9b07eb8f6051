"""torchaudio's transforms in a DataLoader."""

import torch
from torchaudio import transforms

from contenders.audio import loading
from contenders.audio.recipe import BANDS, HOP, MASKS, MOST_BANDS, MOST_FRAMES, RATE, WINDOW, Recipe
from contenders.recipe import Setups

MEL = transforms.MelSpectrogram(
    RATE, WINDOW, hop_length=HOP, n_mels=BANDS, norm="slaney", mel_scale="slaney"
)
AUGMENT = transforms.SpecAugment(MASKS, MOST_FRAMES, MASKS, MOST_BANDS, zero_masking=True)


def extract(recipe: Recipe, waveform: torch.Tensor) -> torch.Tensor:
    logs = MEL(waveform).clamp_(min=1e-10).log10_()
    features = logs.clamp_(min=logs.max().item() - 8).add_(4).div_(4)[:, :-1]
    return AUGMENT(features) if recipe.is_random else features


def setups(recipe: Recipe) -> Setups:
    return loading.with_each_reader(recipe, extract)
