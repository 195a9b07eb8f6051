"""A pipeline as frozen, validated data."""
