"""Sends a loader's reports to a server.

It uses `http.client`, since httpx would write a line in the trainer's log for each.
"""

import contextlib
import http.client
import json
from dataclasses import asdict, dataclass
from urllib.parse import urlencode, urlsplit

from feedline._remote.endpoint import Endpoint, pipeline_path
from feedline._wire.reports import Report

_TIMEOUT = 2.0
_AFTER_FAILURE_SECONDS, _AFTER_REFUSAL_SECONDS = 3.0, 30.0
_MAX_ANSWER_BYTES = 4096


@dataclass(frozen=True)
class HttpListener:
    endpoint: Endpoint
    name: str

    def report(self, loader: str, fingerprint: str, report: Report | None) -> float:
        figures = asdict(report) if report else {"ended": "true"}
        query = {"loader": loader, "fingerprint": fingerprint, **figures}
        given = urlencode({key: value for key, value in query.items() if value is not None})
        target = f"{urlsplit(self.endpoint.url).path}{pipeline_path(self.name)}/reports?{given}"
        try:
            with contextlib.closing(self.endpoint.connection(_TIMEOUT)) as connection:
                headers = {**self.endpoint.headers, "Connection": "close"}
                connection.request("POST", target, headers=headers)
                with connection.getresponse() as answer:
                    body = answer.read(_MAX_ANSWER_BYTES)
            if 400 <= answer.status < 500:  # As from a server that is too old to take reports.
                return _AFTER_REFUSAL_SECONDS
            return float(json.loads(body)["next_in"])
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            return _AFTER_FAILURE_SECONDS
