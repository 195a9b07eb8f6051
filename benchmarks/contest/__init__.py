"""What `targets.py` is made of: contenders' processes, the rows' measurements, and the results."""
