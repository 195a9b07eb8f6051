"""Folders of images, and their annotations."""
