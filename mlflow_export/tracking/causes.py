"""Why a call to MLflow failed, and what to do next."""

from __future__ import annotations

from mlflow_export.errors import summarize


def explain(error: Exception) -> str:
    return (
        f"{summarize(error)}\n"
        "Check MLFLOW_TRACKING_URI, your credentials, and that the server is up; then repeat "
        "the call."
    )
