"""Processes and clusters that run calls; it may use only `core`."""
