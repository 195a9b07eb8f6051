"""The `tokenize` op."""
