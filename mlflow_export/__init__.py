"""Export MLflow models to ONNX, OpenVINO and Android, checked against the source.

The names in `__all__` are the public interface. Every module below this one is private.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    from mlflow_export.api import download, export, list_exports, verify
    from mlflow_export.capturing.api import capture
    from mlflow_export.capturing.results import CaptureResult
    from mlflow_export.errors import ExportError, NotVerifiedError, StoreError, UsageError
    from mlflow_export.hooks.api import reconcile
    from mlflow_export.records.audits import ModelAudit
    from mlflow_export.records.manifest import Check
    from mlflow_export.records.results import Export, ExportResult
    from mlflow_export.tools.audit.run import audit
    from mlflow_export.tools.bench import Measurement, bench
    from mlflow_export.tools.prune import PruneResult, prune

# Imported on first use, so that `--help` and the registry plugin do not pay for MLflow.
_HOMES = {
    "CaptureResult": "capturing.results",
    "Check": "records.manifest",
    "Export": "records.results",
    "ExportError": "errors",
    "ExportResult": "records.results",
    "Measurement": "tools.bench",
    "ModelAudit": "records.audits",
    "NotVerifiedError": "errors",
    "PruneResult": "tools.prune",
    "StoreError": "errors",
    "UsageError": "errors",
    "audit": "tools.audit.run",
    "bench": "tools.bench",
    "capture": "capturing.api",
    "download": "api",
    "export": "api",
    "list_exports": "api",
    "prune": "tools.prune",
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
    "ModelAudit",
    "NotVerifiedError",
    "PruneResult",
    "StoreError",
    "UsageError",
    "audit",
    "bench",
    "capture",
    "download",
    "export",
    "list_exports",
    "prune",
    "reconcile",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("mlflow-export")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found if isinstance(found, type) else _public(found)


@functools.cache
def _public(function: Callable[..., Any]) -> Callable[..., Any]:
    """What every public function does around its work."""
    from mlflow_export.system.outlets import redacting
    from mlflow_export.system.platforms import require_posix

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        require_posix()
        with redacting():
            return function(*arguments, **keywords)

    call.__module__ = __name__  # where pickle looks for it
    return call


def __dir__() -> list[str]:
    return sorted(__all__)
