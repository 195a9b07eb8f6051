"""Users' own datasets and generators."""
