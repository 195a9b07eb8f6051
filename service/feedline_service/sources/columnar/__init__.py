"""Formats whose samples have named columns."""
