"""What an export keeps of its source's MLmodel file, so that its pyfunc takes the same calls."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from mlflow_export.runtime.params import as_stored
from mlflow_export.sources.contract import Adapter


def inherited_fields(adapter: Adapter, assets: Path) -> dict[str, Any]:
    """The signature and the input example. MLflow passes on only the params of a signature."""
    fields: dict[str, Any] = {}
    if adapter.logged.signature is not None:
        fields["signature"] = adapter.logged.signature.to_dict()
    info = adapter.logged.saved_input_example_info or {}
    names = [info[key] for key in ("artifact_path", "serving_input_path") if key in info]
    standard = {"input_example.json", "serving_input_example.json"}
    if names and all(name in standard and (adapter.folder / name).is_file() for name in names):
        for name in names:
            shutil.copyfile(adapter.folder / name, assets / name)
        fields["saved_input_example_info"] = info
    return fields


def built_in_params(adapter: Adapter) -> dict[str, Any]:
    return {name: as_stored(value) for name, value in adapter.built_in_params().items()}
