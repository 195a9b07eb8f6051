"""One kernel for each op, found here by itself."""
