"""What a sample holds, with a class for each kind; it may use `media`, `workers` and `core`."""
