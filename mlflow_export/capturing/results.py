"""What `capture` returns."""

from __future__ import annotations

import math
from typing import Any

from mlflow_export.errors import NotVerifiedError
from mlflow_export.records.manifest import Record, Shown
from mlflow_export.records.results import ExportResult


class CaptureResult(Record):
    """What a script made. `result["model"]` is the `ExportResult` of the variable `model`."""

    run_id: str
    error: Shown | None = None
    """The script's traceback; or what could not be registered or written."""
    models: dict[str, ExportResult] = {}
    arrays: tuple[str, ...] = ()
    """The keys of arrays.h5."""
    arrays_uploaded: bool = False
    metrics: dict[str, float] = {}
    skipped: dict[str, Shown] = {}
    """The reason for each variable that is neither a captured model nor in arrays.h5."""
    warnings: tuple[Shown, ...] = ()

    @property
    def ok(self) -> bool:
        return self.error is None and all(result.ok for result in self.models.values())

    def __getitem__(self, variable: str) -> ExportResult:
        if variable not in self.models:
            raise KeyError(f"{variable!r}: the captured models are {list(self.models)}")
        return self.models[variable]

    def __contains__(self, variable: str) -> bool:
        return variable in self.models

    def raise_for_status(self) -> None:
        """Raise `NotVerifiedError`, with every reason, unless the result is `ok`."""
        if not self.ok:
            errors = [export.error for result in self.models.values() for export in result.exports]
            raise NotVerifiedError("\n".join(filter(None, [self.error, *errors])))

    def to_dict(self) -> dict[str, Any]:
        """What `capture --json` prints."""
        models = {name: result.to_dict() for name, result in self.models.items()}
        return {
            "run_id": self.run_id,
            "error": self.error,
            "models": [
                {"name": name, "source": model["source"], "run_id": model["run_id"]}
                for name, model in models.items()
            ],
            "exports": [
                {"model": name, **entry} for name, m in models.items() for entry in m["exports"]
            ],
            "arrays": list(self.arrays),
            "arrays_uploaded": self.arrays_uploaded,
            "metrics": {n: v if math.isfinite(v) else None for n, v in self.metrics.items()},
            "skipped": [{"name": name, "reason": why} for name, why in self.skipped.items()],
            "warnings": list(self.warnings),
        }
