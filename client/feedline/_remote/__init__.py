"""Calls to servers and streams from them, which may use `_loading` and all below it."""
