"""The built-in ops, a file for each family."""
