"""Tells which RUNNING runs and PENDING models are ours, and whether their maker is dead."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from mlflow_export.tracking import tags
from mlflow_export.tracking.heartbeat import Beat
from mlflow_export.tracking.inventory import is_export

# Earlier releases give no sign of life, so their work gets far longer than it can be expected
# to take. A captured script trains a model, and has no time limit.
_DAYS_TO_CONVERT = 1
_DAYS_TO_CAPTURE = 7


def is_our_run(run: Any) -> bool:
    """False for a user's run that a call has adopted."""
    if (beat := Beat.of(run)) is not None:
        return not beat.adopted
    values, name = run.data.tags, run.info.run_name or ""
    if "mlflow.user" in values:  # `start_run` and `mlflow run` set it, and our client does not
        return False
    is_export_run = tags.SOURCE in values and name.startswith("export-")
    return is_export_run or tags.BENCH in values or _is_capture(run)


def is_our_upload(model: Any, run: Any) -> bool:
    """A model file that was logged as a source may name any run, and is never ours to close."""
    if tags.CONTENT in model.tags:
        return False
    return is_export(model) or (run is not None and is_our_run(run) and _is_capture(run))


def why_run_is_dead(run: Any) -> str | None:
    if (beat := Beat.of(run)) is not None:
        return beat.cause_of_death()
    days = _DAYS_TO_CAPTURE if _is_capture(run) else _DAYS_TO_CONVERT
    return _overdue(run.info.start_time, days)


def why_upload_is_dead(model: Any, run: Any) -> str | None:
    """A run's status does not tell, because anyone can end a run while its work goes on."""
    if run is not None and (beat := Beat.of(run)) is not None:
        return beat.cause_of_death()
    return _overdue(model.creation_timestamp, _DAYS_TO_CONVERT)


def _is_capture(run: Any) -> bool:
    script = run.data.tags.get("mlflow.source.name")
    return script is not None and run.info.run_name == f"capture-{Path(script).stem}"


def _overdue(started_ms: int, days: int) -> str | None:
    if time.time() - started_ms / 1000 <= days * 86400:
        return None
    return f"it began over {days * 24} hours ago, and gives no sign of life"
