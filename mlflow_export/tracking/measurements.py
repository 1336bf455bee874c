"""Logs figures so that MLflow can compare them, as runs and as models."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from typing import Any

from mlflow.entities import LoggedModelInput, Metric
from mlflow.exceptions import MlflowException

from mlflow_export.tracking import tags
from mlflow_export.tracking.endings import end_run, new_run
from mlflow_export.tracking.heartbeat import beat
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store, is_refusal, store_errors


def log_metrics(
    store: Store, run_id: str, model_id: str | None, figures: Mapping[str, float]
) -> None:
    now = int(time.time() * 1000)
    metrics = [
        Metric(name, float(value), now, 0, model_id=model_id, run_id=run_id)
        for name, value in figures.items()
    ]
    store.client.log_batch(run_id, metrics=metrics, synchronous=True)


def log_measurement(
    store: Store, source: Source, model: Any, label: str, figures: Mapping[str, float]
) -> str:
    """Make one run for one measured model, so that the same metric names line up across runs."""
    client = store.client
    create = functools.partial(
        client.create_run,
        run_name=f"bench-{source.name[:160]}-{label}",
        tags={tags.BENCH: label} | beat(),
    )
    start = functools.partial(store.create_in, source.experiment_id, create)
    with store_errors("log the figures"), new_run(client, start) as run:
        run_id: str = run.info.run_id
        model_id = None if model is None else model.model_id
        if model_id is not None and not _linked(client, run_id, model_id):
            model_id = None
        log_metrics(store, run_id, model_id, figures)
        end_run(client, run_id, "FINISHED")
    return run_id


def _linked(client: Any, run_id: str, model_id: str) -> bool:
    """To give a model an input's link or metrics takes the right to edit it; a note takes none."""
    try:
        client.log_inputs(run_id, models=[LoggedModelInput(model_id)])
    except MlflowException as error:
        if not is_refusal(error):
            raise
        note = f"Measures models:/{model_id}."
        client.set_tag(run_id, "mlflow.note.content", note, synchronous=True)
        return False
    return True
