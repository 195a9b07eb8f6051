"""Where transform chains run."""
