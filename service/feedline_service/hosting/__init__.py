"""Starts the engine and keeps named pipelines, with `inspecting` and all below it."""
