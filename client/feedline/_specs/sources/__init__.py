"""The built-in sources, a file for each family."""
