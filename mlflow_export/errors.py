"""The errors that mlflow-export raises on purpose. Each message says what, why and what to do."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from mlflow_export.redaction import redact, redact_values


class ExportError(Exception):
    """The base of every error that mlflow-export raises. Its message holds no secret."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*redact_values(arguments))


class UsageError(ExportError):
    """The call is wrong, or one of its inputs cannot be read."""


class UnsupportedError(ExportError):
    """No route leads from this model to this target; the message names the operator or type."""


class MismatchError(ExportError):
    """Answers that should agree do not."""


class StoreError(ExportError):
    """MLflow's tracking server, registry or artifact store did not do what was asked."""


class NotVerifiedError(ExportError):
    """Raised by `raise_for_status` when a target was not verified."""


def suggest(given: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `known`, or else lists them."""
    names = sorted(known)
    folded = {name.casefold(): name for name in names}
    if close := difflib.get_close_matches(given.casefold(), folded, n=1, cutoff=0.6):
        return f"Did you mean '{folded[close[0]]}'?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def summarize(error: BaseException, limit: int = 600) -> str:
    """Return another library's error as one line, short enough for a message."""
    text = " ".join(redact(str(error)).split())
    if page := re.search(r"'?<(?:!doctype html|html[ >])", text, re.IGNORECASE):
        title = re.search(r"<title>([^<]{1,80})<", text, re.IGNORECASE)
        text = text[: page.start()] + "a web page" + (f", '{title[1].strip()}'" if title else "")
    if len(text) > limit:
        text = text[:limit] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
