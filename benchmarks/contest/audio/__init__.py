"""What only `audio.py` needs."""
