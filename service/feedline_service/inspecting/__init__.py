"""Shows people their data, and finds what would fail before a run does."""
