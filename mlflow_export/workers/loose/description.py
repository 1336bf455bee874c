"""Writes the MLmodel file of a loose model."""

from __future__ import annotations

from typing import Any

import yaml

from mlflow_export.jobs.loose import CODE_FOLDER, WARNING_KEY, LooseJob


def describe(
    job: LooseJob,
    flavor: str,
    settings: dict[str, Any],
    pyfunc: dict[str, Any] | None,
    warning: str | None,
    metadata: dict[str, Any] | None = None,
    **fields: Any,
) -> None:
    """`pyfunc` is None for a model without `predict`, as MLflow has it."""
    code = {"code": CODE_FOLDER} if (job.model / CODE_FOLDER).exists() else {}
    flavors = {flavor: settings | code}
    if pyfunc is not None:
        flavors["python_function"] = {"loader_module": f"mlflow.{flavor}", **pyfunc, **code}
    if metadata := (metadata or {}) | ({WARNING_KEY: warning} if warning else {}):
        fields["metadata"] = metadata
    (job.model / "MLmodel").write_text(yaml.safe_dump({"flavors": flavors, **fields}))
