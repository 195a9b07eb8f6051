"""The contenders of `audio.py`. Their batches are `Features`.

The first of a module's set-ups is the one that has been found fastest.
"""
