"""Pure functions from an address to ids, which may use `storage` and all below it."""
