"""The server against its own OpenAPI document, with requests that schemathesis makes up."""

import subprocess
import sys
from pathlib import Path

import pytest

from feedline import Client
from support.data import training, write, write_photos
from support.servers import Server
from support.tiers import library

pytestmark = pytest.mark.full

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,unsupported_method,ignored_auth"
)
# Most requests name a pipeline that exists, or they would all end at 404.
CONFIG = """
[dictionaries.names]
values = ["p"]
[parameters]
"path.name" = { dictionary = "names", probability = 0.7 }
"""


def test_no_request_gets_an_answer_that_the_document_does_not_allow(tmp_path):
    library("schemathesis")
    write(tmp_path / "schemathesis.toml", CONFIG)
    with Server("--token=t", "--max-batch-bytes=9M", roots=[tmp_path], workers=1) as server:
        spec = training(write_photos(tmp_path / "images", 5)).to_dict()
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{server.url}/openapi.json", "--header=Authorization: Bearer t"]
        command += [f"--checks={CHECKS}", "--seed=0", "--max-examples=20", "--no-color"]
        for methods in ("--exclude-method=DELETE", "--include-method=DELETE"):
            Client(server.url, token="t").put("p", spec, replace=True)
            run = subprocess.run(
                [*command, methods],
                capture_output=True,
                text=True,
                cwd=tmp_path,
                env={"no_proxy": "*"},
            )
            assert run.returncode == 0, run.stdout + run.stderr
        assert "Traceback" not in server.log
