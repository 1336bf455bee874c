"""The run that holds what a captured script made."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import yaml
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException

from mlflow_export.errors import ExportError, summarize
from mlflow_export.tracking.endings import end_run, new_run, status_after
from mlflow_export.tracking.heartbeat import Heartbeat, beat
from mlflow_export.tracking.registering import create_version
from mlflow_export.tracking.store import Store, if_visible, is_refusal, store_errors


class CaptureRun:
    """Ends when its `with` block does, unless it is someone else's run."""

    status = "FINISHED"

    def __init__(self, store: Store, script: str, run_id: str | None) -> None:
        with store_errors("start the run"), contextlib.ExitStack() as stack:
            self._store, self._client = store, (client := store.client)
            if run_id is None:
                tags = {"mlflow.source.name": script, "mlflow.source.type": "LOCAL"}
                name = f"capture-{Path(script).stem}"
                create = functools.partial(client.create_run, run_name=name, tags=tags | beat())
                start = functools.partial(store.create_in, self._named_experiment(), create)
                run = stack.enter_context(new_run(client, start))
            else:
                run = client.get_run(run_id)
        self.id: str = run.info.run_id
        self._experiment_id = run.info.experiment_id
        self._heartbeat = Heartbeat(client, self.id) if run_id is None else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if self._heartbeat is None:
            return
        self._heartbeat.stop()
        if error is not None:
            self.status = status_after(error)
        expected = (ExportError,) if error else ()  # the first error is the one to report
        with contextlib.suppress(*expected), store_errors("end the run"):
            end_run(self._client, self.id, self.status)

    def keep(self, file: Path, folder: str | None = None) -> None:
        if file.exists() and file.stat().st_size:
            with store_errors(f"upload {file.name}"):
                self._client.log_artifact(self.id, str(file), folder)

    def log_scalars(self, scalars: Mapping[str, float]) -> list[str]:
        """Log them as metrics. Return a warning for each that the store refuses."""
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, 0) for name, value in scalars.items()]
        log = functools.partial(self._client.log_batch, self.id, synchronous=True)
        warnings = []
        with store_errors("log the script's scalars"):
            try:
                log(metrics=metrics)
            except MlflowException as error:
                if not is_refusal(error):
                    raise
                for metric in metrics:
                    try:
                        log(metrics=[metric])
                    except MlflowException as refusal:
                        warnings.append(f"{metric.key} is not logged ({summarize(refusal, 150)}).")
        return warnings

    def log_model(self, name: str, folder: Path) -> str:
        """Log a saved model as an output of the run, and return its URI."""
        with store_errors(f"log the model '{name}'"):
            model = self._client.create_logged_model(self._experiment_id, name, self.id)
            try:
                description = yaml.safe_load((folder / "MLmodel").read_text("utf-8"))
                description |= {"model_id": model.model_id, "run_id": self.id}
                (folder / "MLmodel").write_text(yaml.safe_dump(description), "utf-8")
                self._client.log_model_artifacts(model.model_id, str(folder))
                self._client.log_outputs(self.id, [LoggedModelOutput(model.model_id, 0)])
            except BaseException:
                with contextlib.suppress(Exception):
                    self._client.finalize_logged_model(model.model_id, "FAILED")
                raise
            self._client.finalize_logged_model(model.model_id, "READY")
        return f"models:/{model.model_id}"

    def register(self, name: str, uri: str) -> str:
        """Make a logged model the next version of `name`, and return that version's URI."""
        with store_errors(f"register '{name}'"):
            try:
                self._client.create_registered_model(name)
            except MlflowException:
                if if_visible(self._client.get_registered_model, name) is None:
                    raise
            return create_version(self._store, name, uri.removeprefix("models:/"), self.id)

    def adopt(self, export_run_id: str | None) -> None:
        """Show an export run below this one in MLflow's UI."""
        if export_run_id is not None:
            with contextlib.suppress(MlflowException):
                self._client.set_tag(export_run_id, "mlflow.parentRunId", self.id, synchronous=True)

    def _named_experiment(self) -> str | None:
        """Create the experiment that MLFLOW_EXPERIMENT_NAME names, as `start_run` would."""
        name = os.getenv("MLFLOW_EXPERIMENT_NAME")
        if name and if_visible(self._client.get_experiment_by_name, name) is None:
            return if_visible(self._client.create_experiment, name)
        return None
