from feedline._wire.tensors import Array

def log_mel(
    target: Array,
    samples: Array,
    tables: tuple[Array, Array, Array, Array, Array, Array],
    hop: int,
    numbers: tuple[float, float, float, float, float],
    choices: tuple[bool, bool, bool],
    may_use_avx2: bool = True,
    /,
) -> None:
    """`MelAnalysis.fill`, which shows what the groups hold."""
