"""The contenders of `video.py`. Their batches are float32 [clips, frames, 3, height, width].

The first of a module's set-ups is the one that has been found fastest.
"""
