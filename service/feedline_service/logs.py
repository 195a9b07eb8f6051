"""The server's log, in which a caller's text can pass for neither a line nor a terminal code."""

import logging
import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


class _PlainText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], super().format(record))
        return text.replace("\n", "\n    ")


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainText("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
