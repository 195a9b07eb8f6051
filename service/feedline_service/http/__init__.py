"""The HTTP face of the catalog and the workers."""
