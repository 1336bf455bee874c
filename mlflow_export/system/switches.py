"""MLflow's variables against running what came with a model. An older MLflow lacks them."""

from __future__ import annotations

import os

from mlflow_export.errors import UsageError

CODE = "MLFLOW_ALLOW_MODEL_CODE_EXECUTION"
PICKLES = "MLFLOW_ALLOW_PICKLE_DESERIALIZATION"


def allows(switch: str) -> bool:
    value = os.environ.get(switch, "true").lower()
    if value not in ("true", "1", "false", "0"):
        raise UsageError(f"{switch} must be one of true, false, 1 and 0, and is {value!r}.")
    return value in ("true", "1")


def require_enforced() -> None:
    """Before MLflow loads a model: it would ignore a switch that it does not have."""
    for switch in (CODE, PICKLES):
        if allows(switch):
            continue
        import mlflow.environment_variables

        if not hasattr(mlflow.environment_variables, switch):
            raise UsageError(
                f"{switch} is false, but MLflow {mlflow.__version__} has no such setting, and "
                "would load the model regardless.\nUpgrade MLflow, or unset the variable if you "
                "trust the model."
            )
