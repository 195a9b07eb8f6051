"""Runs a plan on a task's samples, with `transforms` and all below it."""
