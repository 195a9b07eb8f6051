"""What `targets.py` and `video.py` are made of: processes, measurements and results."""
