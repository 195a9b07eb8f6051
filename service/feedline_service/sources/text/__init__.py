"""Lines of text, and rows of their tokens."""
