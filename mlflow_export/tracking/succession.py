"""When one export took another's place. MLflow keeps no time with a tag, so we record it."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from mlflow.exceptions import MlflowException

from mlflow_export.errors import StoreError, UsageError
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking import tags
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.resolve import Source, fetch
from mlflow_export.tracking.store import Store, if_visible, store_errors


class Supersession(NamedTuple):
    time: float
    recorded: bool
    """If not, it is when the export that is linked now was published."""


def record_takeover(store: Store, source: Source, export: Published) -> None:
    """Call it before the source's pointers move to `export`."""
    holders = [holder.tags for holder in (source.model, source.version) if holder is not None]
    if not holders and source.run is not None:
        holders = [source.run.data.tags]
    values = {holder.get(tags.pointer(export.label), "") for holder in holders} - {export.uri}
    displaced = [match[1] for value in values if (match := re.fullmatch(r"models:/(m-\w+)", value))]
    if not displaced and not (values and tags.SUPERSEDED in export.model.tags):
        return
    now, model_id = f"{time.time():.3f}", export.model.model_id
    for target, name in [(model_id, tags.LINKED), *((old, tags.SUPERSEDED) for old in displaced)]:
        with contextlib.suppress(MlflowException):  # it is gone, or another user's
            store.client.set_logged_model_tags(target, {name: now})
    # From here on `prune` spares it, but a recheck may have taken minutes since it was found.
    with store_errors(f"look up {export.uri}"):
        if if_visible(store.client.get_logged_model, model_id) is None:
            raise StoreError(f"{export.uri} was deleted before it was linked. Repeat the call.")


def supersession(export: Published, linked: Sequence[Published]) -> Supersession | None:
    """`linked` are the exports of the same source and label that something points to."""
    if not linked:
        return None
    since = max(export.model.creation_timestamp / 1000, _time(export, tags.LINKED))
    withdrawn = 0 if export.failure is None else _published(export)
    if (recorded := _time(export, tags.SUPERSEDED)) > since:
        return Supersession(max(recorded, withdrawn), recorded=True)
    # Any export in between may have failed to get the pointer, or have given it back.
    latest = max(max(_published(other), _time(other, tags.LINKED)) for other in linked)
    return Supersession(max(latest, withdrawn), recorded=False) if latest > since else None


def pointer_was_refused(store: Store, export: Published) -> bool:
    """Whether the call that made the export warned of that. Every release keeps its result."""
    run_id = export.model.source_run_id
    files = if_visible(store.client.list_artifacts, run_id) if run_id else None
    if not any(item.path == "result.json" for item in files or ()):
        return False
    with scratch_folder() as work:
        try:
            result = json.loads(fetch(store, f"runs:/{run_id}/result.json", work).read_bytes())
            entries = [entry for entry in result["exports"] if entry["model_uri"] == export.uri]
            return any("could not be set on" in text for e in entries for text in e["warnings"])
        except (UsageError, ValueError, KeyError, TypeError):
            return False


def _published(export: Published) -> float:
    """When it got its status."""
    return float(export.model.last_updated_timestamp / 1000)


def _time(export: Published, name: str) -> float:
    text = export.model.tags.get(name, "")
    return float(text) if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", text) else 0
