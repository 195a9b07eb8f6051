"""Batches as PyTorch tensors, on the CPU or finished on a device. Importing this imports torch."""

from feedline._torch.batch import TorchBatch
from feedline._torch.loader import TorchLoader

__all__ = ["TorchBatch", "TorchLoader"]
