"""The loader: where it stands, and how batches reach it."""
