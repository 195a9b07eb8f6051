"""The server's log: one line an event, in which no caller's text can act as a terminal code."""

import json
import logging
import re
from datetime import UTC, datetime

from feedline._errors import UsageError

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


class _PlainText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], super().format(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event)


_FORMATS = {"text": _PlainText("%(asctime)s %(levelname)s %(message)s"), "json": _Json()}


def start_logging(log_format: str) -> None:
    if log_format.lower() not in _FORMATS:
        raise UsageError(f"--log-format should be text or json, got {log_format!r}")
    handler = logging.StreamHandler()
    handler.setFormatter(_FORMATS[log_format.lower()])
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
