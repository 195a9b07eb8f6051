"""A drop-in DataLoader, and pipelines' batches as tensors. Importing this imports torch."""

from feedline._dataloader.loader import DataLoader
from feedline._dataloader.prepared import prepare
from feedline._dataloader.trainer import TrainerMixin
from feedline._torch.batch import TorchBatch
from feedline._torch.loader import TorchLoader
from feedline._torch.padding_free import padding_free

__all__ = ["DataLoader", "TorchBatch", "TorchLoader", "TrainerMixin", "padding_free", "prepare"]
