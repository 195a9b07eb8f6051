"""The routes that tell how the server is doing."""

from fastapi import FastAPI


def add_routes(app: FastAPI) -> None:
    pass
