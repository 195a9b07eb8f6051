"""The built-in sources, a file for each family; `feedline.sources` exports each named one."""
