"""What the watcher last did about a label of a version, as one tag that people can read.

`unsupported: Input 'plan' is a string ... [stamp=3f9c0a17d2b4e685 setups=91be03aa attempts=1]`
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mlflow_export.tracking.tags import STATUS_PREFIX

PREFIX = STATUS_PREFIX

_REVISION = re.compile(r"check([0-9]{1,9})")
_MAX_TEXT = 2000
_FORM = re.compile(
    r"(running|verified|unsupported|mismatch|failed): (.*) \[stamp=(\w+)(?: setups=([\w,]+))?"
    r"(?: attempts=(\d{1,9}))?(?: retry=(\S+))?(?: claim=([0-9a-f]+))?\]",
    re.DOTALL,
)


@dataclass(frozen=True)
class State:
    status: str
    text: str
    """The export's URI, the reason for a refusal, or where and since when it is running."""
    stamp: str
    """Ties the state to one version and one recipe; see `stamp_of`."""
    setups: tuple[str, ...] = ()
    """The `Rule.setup`s that were tried, so that unlike watchers do not take turns for ever."""
    attempts: int = 0
    retry_at: float | None = None
    claim: str | None = None
    revision: int = 1
    """Of the check that a verified export has passed, so that a sweep need not ask the export."""

    def __str__(self) -> str:
        # Among the setups, because the first release's watchers overwrite a tag with a new field.
        revision = (f"check{self.revision}",) if self.revision > 1 else ()
        notes = {
            "stamp": self.stamp,
            "setups": ",".join((*revision, *self.setups)),
            "attempts": self.attempts,
            "retry": self.retry_at and iso_time(self.retry_at),
            "claim": self.claim,
        }
        text = self.text.replace("\0", "?")  # PostgreSQL refuses it
        if len(text) > _MAX_TEXT:  # the end says where the log is
            text = f"{text[: _MAX_TEXT // 2]} ... {text[-_MAX_TEXT // 2 :]}"
        return f"{self.status}: {text} [{' '.join(f'{k}={v}' for k, v in notes.items() if v)}]"


def parse_state(value: str | None) -> State | None:
    """None for a tag that is missing, or that someone has edited beyond recognition."""
    if value is None or (match := _FORM.fullmatch(value)) is None:
        return None
    status, text, stamp, setups, attempts, retry, claim = match.groups()
    try:
        retry_at = datetime.fromisoformat(retry).timestamp() if retry else None
    except ValueError:
        return None
    tried = tuple(setups.split(",")) if setups else ()
    revision = 1
    if tried and (found := _REVISION.fullmatch(tried[0])):
        revision, tried = int(found[1]), tried[1:]
    return State(status, text, stamp, tried, int(attempts or 0), retry_at, claim, revision)


def stamp_of(version: Any, recipe: str) -> str:
    """A copy inherits its original's tags but not its stamp, so nothing is taken on trust."""
    content = f"{version.creation_timestamp} {version.source} {recipe}"
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
