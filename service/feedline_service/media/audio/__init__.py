"""Recordings, their waveforms, and the features that are made from those."""
