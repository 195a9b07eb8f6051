"""Exact frames from video files. PyAV is imported only once a file is opened."""
