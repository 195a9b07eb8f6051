"""Routes, guards and the page, which may use `hosting` and all below it."""
