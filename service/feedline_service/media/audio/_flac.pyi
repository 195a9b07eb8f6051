from feedline._wire.tensors import Array

def decode(file: bytes, target: Array, /) -> bool:
    """Fills float32 `[channels, samples]` with all of a file, unless it declines."""
