"""moto's S3 server on loopback."""

import contextlib
import itertools
import threading

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from support.proxies import FaultyProxy

KEYS = {
    "aws_access_key_id": "testing",
    "aws_secret_access_key": "testing",
    "region_name": "us-east-1",
}


class Storage:
    """Keeps each request, and answers every `throttle`-th with S3's SlowDown."""

    def __init__(self):
        self.requests, self.methods, self.throttle, self.sent = [], [], 0, 0
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._numbers = itertools.count(1)

    def __call__(self, environ, start_response):
        self.requests.append((environ["PATH_INFO"], environ.get("HTTP_RANGE")))
        self.methods.append(environ["REQUEST_METHOD"])
        if self.throttle and next(self._numbers) % self.throttle == 0:
            start_response("503 Slow Down", [])
            return [b"<Error><Code>SlowDown</Code></Error>"]
        body = b"".join(self._moto(environ, start_response))
        self.sent += len(body)
        return [body]


@contextlib.contextmanager
def object_storage(name):
    """Serves s3://name. A process remembers where that is, so each caller takes its own name."""
    app = Storage()
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch, FaultyProxy(server.port) as app.wire:
        # Keys and endpoint are explicit, and any look-up of instance metadata would stay here.
        settings = {
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": "testing",
            "REGION": "us-east-1",
            "ENDPOINT_URL": app.wire.url,
            "METADATA_ENDPOINT": app.wire.url,
            "ALLOW_HTTP": "true",
            "EC2_METADATA_DISABLED": "true",
        }
        for key, value in settings.items():
            patch.setenv(f"AWS_{key}", value)
        patch.setenv("NO_PROXY", "127.0.0.1")
        app.s3 = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{server.port}", **KEYS)
        app.s3.create_bucket(Bucket=name)
        yield app
    server.shutdown()
