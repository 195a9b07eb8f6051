from feedline._wire.tensors import Array

def gather(source: Array, rows: Array, columns: Array, fill: Array, target: Array, /) -> None:
    """`target[n, y, x] = source[n, rows[n, y], columns[n, x]]`, or `fill` where either is -1."""
