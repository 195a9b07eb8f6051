"""Lowers ops to steps and rewrites them, with `sources` and all below it."""
