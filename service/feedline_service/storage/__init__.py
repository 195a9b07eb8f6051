"""The data roots and the state folder, which may use `fields` and all below it."""
