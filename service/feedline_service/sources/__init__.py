"""A reader for each format, found here by itself, which may use `order` and all below it."""
