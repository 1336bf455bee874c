"""Descriptions whose links lead from a version's page to its export and the export's report.

MLflow shows tags as plain text, and descriptions as Markdown. The links are relative to its page,
so they hold under any host name.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any
from urllib.parse import quote

from mlflow.exceptions import MlflowException

from mlflow_export.tracking import tags
from mlflow_export.tracking.store import Store, if_visible

_HEADING = "Verified exports, listed by mlflow-export:"
_ITEM = re.compile(
    r"- `(?P<label>[\w-]+)`: \[export\]\(#/experiments/[\w-]+/models/(?P<id>m-[\w-]+)\)"
    r"(, \[report\]\(#/experiments/[\w-]+/runs/\w+/artifacts/report\.html\))?"
)
_MAX_LENGTH = 5000


def about_address(source: str, label: str) -> str:
    return f"Verified `{label}` exports of {_text(source)}, registered by mlflow-export."


def about_entry(store: Store, export: Any, source: str, is_version: bool) -> str:
    """For the version of an address that holds the logged model `export`."""
    shown = _text(source)
    if not store.service.has_mlflow_pages:
        return f"A verified export of {shown}: models:/{export.model_id}"
    if is_version:
        name, _, number = source.removeprefix("models:/").rpartition("/")
        shown = f"[{shown}](#/models/{quote(name, safe='')}/versions/{number})"
    return f"A verified export of {shown}.\n\n{_item(export)}"


def list_exports_on(store: Store, name: str, number: str) -> None:
    """Make a source version's description list the exports that its pointer tags name.

    A description that a person wrote is left alone. Where one has added to ours, only our own
    lines are kept true. The tags are the record, so a registry that refuses this is no fault.
    """
    if not store.service.has_mlflow_pages:
        return
    with contextlib.suppress(MlflowException):
        version = store.client.get_model_version(name, number)
        if _with_items(version.description, {}) is None:
            return
        items = {}
        for key, value in sorted(version.tags.items()):
            if key.startswith(tags.PREFIX) and re.fullmatch(r"models:/m-[\w-]+", value):
                model = if_visible(store.client.get_logged_model, value.removeprefix("models:/"))
                if model and key == tags.pointer(label := model.tags.get(tags.LABEL, "")):
                    items[label] = _item(model)
        # Read again at the last moment, because MLflow cannot write on a condition.
        now = store.client.get_model_version(name, number)
        text = _with_items(now.description, items)
        is_same_version = now.creation_timestamp == version.creation_timestamp
        if is_same_version and text not in (None, now.description or ""):
            store.client.update_model_version(name, number, text)


def _with_items(description: str | None, items: dict[str, str]) -> str | None:
    """The description with these lines, by label. None if it is not ours to change."""
    lines = (description or "").split("\n")
    if all(line in ("", _HEADING) or _ITEM.fullmatch(line) for line in lines):
        text = "\n".join((_HEADING, "", *items.values())) if items else ""
    elif _HEADING in lines:
        kept = (items.get(m["label"]) if (m := _ITEM.fullmatch(line)) else line for line in lines)
        text = "\n".join(line for line in kept if line is not None)
    else:
        return None
    return text if len(text) <= _MAX_LENGTH else None


def _item(export: Any) -> str:
    experiment = f"#/experiments/{export.experiment_id}"
    item = f"- `{export.tags[tags.LABEL]}`: [export]({experiment}/models/{export.model_id})"
    if export.source_run_id:
        item += f", [report]({experiment}/runs/{export.source_run_id}/artifacts/report.html)"
    return item


def _text(name: str) -> str:
    """Names come from users, so what Markdown or HTML would act on is written as a reference."""
    return re.sub(r"[^A-Za-z0-9 /:.-]", lambda match: f"&#{ord(match[0])};", name)
