"""What only `video.py` needs."""
