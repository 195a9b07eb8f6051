"""Decoding, resampling and colour arithmetic."""
