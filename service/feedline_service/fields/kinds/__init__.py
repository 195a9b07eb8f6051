"""One class for each kind of field, found here by itself."""
