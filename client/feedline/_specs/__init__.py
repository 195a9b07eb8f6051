"""A pipeline as frozen, validated data, which may use `_wire` and the modules below it."""
