"""The loader: where it stands and how batches reach it, with `_specs` and all below it."""
