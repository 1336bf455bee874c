"""Export MLflow models to ONNX, OpenVINO and Android, checked against the source.

The names in `__all__` are the public interface. Every module below this one is private.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlflow_export.api import download, export, list_exports, verify
    from mlflow_export.capturing.api import capture
    from mlflow_export.capturing.results import CaptureResult
    from mlflow_export.errors import ExportError, NotVerifiedError, StoreError, UsageError
    from mlflow_export.hooks.api import reconcile
    from mlflow_export.records.manifest import Check
    from mlflow_export.records.results import Export, ExportResult
    from mlflow_export.tools.bench import Measurement, bench

# Imported on first use, so that `--help` and the registry plugin do not pay for MLflow.
_HOMES = {
    "CaptureResult": "capturing.results",
    "Check": "records.manifest",
    "Export": "records.results",
    "ExportError": "errors",
    "ExportResult": "records.results",
    "Measurement": "tools.bench",
    "NotVerifiedError": "errors",
    "StoreError": "errors",
    "UsageError": "errors",
    "bench": "tools.bench",
    "capture": "capturing.api",
    "download": "api",
    "export": "api",
    "list_exports": "api",
    "reconcile": "hooks.api",
    "verify": "api",
}

__all__ = [
    "CaptureResult",
    "Check",
    "Export",
    "ExportError",
    "ExportResult",
    "Measurement",
    "NotVerifiedError",
    "StoreError",
    "UsageError",
    "bench",
    "capture",
    "download",
    "export",
    "list_exports",
    "reconcile",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("mlflow-export")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
