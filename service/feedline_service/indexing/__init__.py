"""Builds a source's index in a process of its own, with `execution` and all below it."""
