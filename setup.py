"""Only the optional C extension is declared here; the rest is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "feedline_service.imaging._jpeg_region",
            ["service/feedline_service/imaging/_jpeg_region.c"],
            libraries=["jpeg"],
            optional=True,
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
