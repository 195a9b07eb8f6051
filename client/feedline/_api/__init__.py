"""`Client`, `local` and `apply`, which join specs to loaders, with `_remote` and all below it."""
