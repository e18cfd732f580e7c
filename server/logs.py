"""The log of a server or a worker: one JSON object a line, on stderr."""

import logging
from datetime import UTC, datetime

from opentelemetry.trace import get_current_span

from ..core.jsontext import to_json

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
        } | {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if (span := get_current_span().get_span_context()).is_valid:  # as in a line that a tool writes
            line.setdefault("trace_id", f"{span.trace_id:032x}")
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return to_json(line)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("checkrein").setLevel(logging.INFO)
    logging.captureWarnings(True)
