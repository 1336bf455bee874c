"""Creates registered models and their versions, with what each kind of registry needs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from mlflow_export.redaction import redact_values
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking import private
from mlflow_export.tracking.resolve import fetch
from mlflow_export.tracking.signatures import complete_signature
from mlflow_export.tracking.store import Store

_TAGS_LINE = "mlflow-export's tags: "


def create_model(store: Store, name: str, values: Mapping[str, str], description: str) -> None:
    store.client.create_registered_model(name, **_labelled(store, values, description))


def create_version(
    store: Store,
    name: str,
    model_id: str,
    run_id: str | None,
    values: Mapping[str, str] | None = None,
    description: str | None = None,
) -> str:
    """Make a logged model the next version of `name`, and return that version's URI."""
    uri = f"models:/{model_id}"
    fields = {"run_id": run_id, "model_id": model_id} | _labelled(store, values or {}, description)
    if store.service.needs_signature:
        with scratch_folder() as work:
            complete_signature(folder := fetch(store, uri, work), uri, store.service.title)
            version = private.create_version_from(store.client, folder, name, uri, **fields)
    else:
        version = store.client.create_model_version(name, uri, **fields)
    return f"models:/{name}/{version.version}"


def tags_of(entity: Any) -> dict[str, str]:
    """Those of a registered model or a version, also where its description has to hold them."""
    description = getattr(entity, "description", None) or ""
    found = re.search(rf"^{_TAGS_LINE}`(.*)`$", description, re.MULTILINE)
    try:
        described = {str(k): str(v) for k, v in json.loads(found[1]).items()} if found else {}
    except (ValueError, AttributeError):  # someone has edited it
        described = {}
    return described | dict(entity.tags)


def _labelled(store: Store, values: Mapping[str, str], description: str | None) -> dict[str, Any]:
    values = redact_values(dict(values))
    if store.service.tags or not values:
        fitted = {key: store.service.fitted(value) for key, value in values.items()}
        return {"tags": fitted, "description": description}
    return {"description": f"{description}\n\n{_TAGS_LINE}`{json.dumps(values)}`"}
