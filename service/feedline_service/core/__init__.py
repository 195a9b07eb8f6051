"""Errors, limits, random draws and calls to users' code; it uses no other package."""
