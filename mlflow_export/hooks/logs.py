"""The watcher's log: one event a line, as text or as JSON."""

from __future__ import annotations

import json
import logging
import re
from typing import Any

from mlflow_export.hooks.state import iso_time
from mlflow_export.redaction import redact_values

_log = logging.getLogger("mlflow_export.hooks")


def event(name: str, message: str, level: int = logging.INFO, **fields: Any) -> None:
    _log.log(level, "%s", message, extra={"fields": {"event": name} | redact_values(fields)})


def log_to_stderr(as_json: bool) -> None:
    """Format all logging this way, libraries' included. Only the command line may call this."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("mlflow").handlers[:] = [handler]
    _log.setLevel(logging.INFO)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Names come from users, so control characters are removed and further lines are indented.
        message = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", record.getMessage())
        indented = message.replace("\n", "\n  ")
        return f"{iso_time(record.created)} {record.levelname.lower()} {indented}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": iso_time(record.created), "level": record.levelname.lower()}
        fields = getattr(record, "fields", {"event": "library"})
        return json.dumps(line | fields | {"message": record.getMessage()})
