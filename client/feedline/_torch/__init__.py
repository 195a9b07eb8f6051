"""The parts of `feedline.torch`, alone in importing torch; they may use `_api` and all below it."""
