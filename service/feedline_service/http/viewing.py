"""The routes that show data to people."""

from fastapi import FastAPI


def add_routes(app: FastAPI) -> None:
    pass
