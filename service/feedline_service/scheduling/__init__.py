"""Decides which tasks run when and joins them into batches, with `indexing` and below."""
