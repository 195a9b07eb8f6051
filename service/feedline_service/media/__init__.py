"""Pixels and tokens, with no knowledge of pipelines; it may use only `core`."""
