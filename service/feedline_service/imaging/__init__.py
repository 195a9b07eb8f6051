"""Pixels in, pixels out: decoding and resampling, with no knowledge of pipelines."""
