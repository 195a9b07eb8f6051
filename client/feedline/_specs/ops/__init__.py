"""The built-in ops, a file for each family; `feedline.ops` exports each one that has a name."""
