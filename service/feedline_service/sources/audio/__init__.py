"""Recordings: the manifests that list them, and how long each lasts."""
