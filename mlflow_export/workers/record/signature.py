"""What an export keeps of its source's MLmodel file, so that its pyfunc takes the same calls."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from mlflow_export.runtime.column_types import whole_range
from mlflow_export.runtime.params import as_stored
from mlflow_export.sources.contract import Adapter


def inherited_fields(adapter: Adapter, assets: Path) -> dict[str, Any]:
    """The signature and the input example. MLflow passes on only the params of a signature."""
    fields: dict[str, Any] = {}
    if adapter.logged.signature is not None:
        fields["signature"] = _taking_missing_values(adapter)
    info = adapter.logged.saved_input_example_info or {}
    names = [info[key] for key in ("artifact_path", "serving_input_path") if key in info]
    standard = {"input_example.json", "serving_input_example.json"}
    if names and all(name in standard and (adapter.folder / name).is_file() for name in names):
        for name in names:
            shutil.copyfile(adapter.folder / name, assets / name)
        fields["saved_input_example_info"] = info
    return fields


def _taking_missing_values(adapter: Adapter) -> dict[str, Any]:
    """MLflow raises for NA in a `long` or `boolean` column, and for an int64 in a `double` one.

    So a nullable column has the type `any`, and the loader checks its values.
    """
    signature: dict[str, Any] = adapter.logged.signature.to_dict()
    names = {n for spec in adapter.inputs if whole_range(spec.nullable) for n in spec.columns or ()}
    if not names or not signature["inputs"]:
        return signature
    columns = [
        column | {"type": "any"} if str(column.get("name", position)) in names else column
        for position, column in enumerate(json.loads(signature["inputs"]))
    ]
    return signature | {"inputs": json.dumps(columns)}


def built_in_params(adapter: Adapter) -> dict[str, Any]:
    return {name: as_stored(value) for name, value in adapter.built_in_params().items()}
