"""A step's result or its error, as a file that one process writes and another reads."""

from __future__ import annotations

import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mlflow_export.errors import ExportError, MismatchError, UnsupportedError, UsageError, summarize
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.records.manifest import Record, Status

_Result = TypeVar("_Result", bound=Record)
_KINDS = {kind.__name__: kind for kind in (UsageError, UnsupportedError, MismatchError)}


def attempt(step: Callable[[], _Result], path: Path) -> _Result | None:
    """Run `step` and write its outcome to `path`. The traceback of an error goes to the log."""
    result = None
    try:
        result = step()
        text = f'{{"result": {result.model_dump_json()}}}'
    except Exception as error:
        traceback.print_exc()
        kind = next((name for name, cls in _KINDS.items() if isinstance(error, cls)), None)
        message = str(error) if isinstance(error, ExportError) else summarize(error)
        causes = error.causes if isinstance(error, Obstructed) else ()
        text = json.dumps({"kind": kind, "error": message, "causes": causes})
    draft = path.with_suffix(".draft")
    draft.write_text(text, "utf-8")
    draft.replace(path)
    return result


def collect(path: Path, result_type: type[_Result]) -> _Result:
    """Return the result that `attempt` wrote, or raise its error."""
    content = json.loads(path.read_text("utf-8"))
    if content.get("causes"):
        raise Obstructed(content["error"], (Cause(*fields) for fields in content["causes"]))
    if "error" in content:
        raise _KINDS.get(content["kind"], ExportError)(content["error"])
    return result_type.model_validate(content["result"])


def status_of(error: ExportError) -> Status:
    if isinstance(error, UnsupportedError):
        return "unsupported"
    return "mismatch" if isinstance(error, MismatchError) else "failed"
