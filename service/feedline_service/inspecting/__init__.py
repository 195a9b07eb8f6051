"""Shows batches to people and checks specs, with `scheduling` and all below it."""
