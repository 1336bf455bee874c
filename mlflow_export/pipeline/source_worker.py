"""Starts a worker in an environment in which the source model loads."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeVar

from mlflow_export.errors import ExportError, UsageError
from mlflow_export.jobs import steps
from mlflow_export.jobs.environment import Environment
from mlflow_export.jobs.record import SourceJob
from mlflow_export.processes import Crew
from mlflow_export.processes.logged_requirements import (
    Logged,
    differences,
    newer_mlflow,
    read_logged,
)
from mlflow_export.processes.model_environment import plan_environment
from mlflow_export.records.causes import append_line
from mlflow_export.records.manifest import Record
from mlflow_export.routes import source_route
from mlflow_export.system import switches

_Result = TypeVar("_Result", bound=Record)

_ADVICE = "To export it in its own environment, add --env-manager uv (or virtualenv)."


def run_source_worker(step: str, job: SourceJob, result_type: type[_Result], crew: Crew) -> _Result:
    route, logged = source_route(job.flavor), read_logged(job.model)
    switches.require_enforced()
    if job.options.env_manager == "local":
        route.needs.require(f"A model of the {job.flavor} flavor")
        python, caution = None, _caution(differences(logged, frameworks_only=True))
        on_failure = _caution(differences(logged, frameworks_only=False))
    else:
        environment = _own_environment(job, logged, crew)
        python, caution = str(environment.python), " ".join(environment.departures) or None
        on_failure = caution
    try:
        worker = crew.start(step, "source", python)
        return worker.run(job.model_copy(update={"caution": caution}), result_type)
    except ExportError as error:
        # A wrong call is no fault of a package that is not the model's framework.
        if (note := caution if isinstance(error, UsageError) else on_failure) is not None:
            append_line(error, note)
        if (note := newer_mlflow(logged)) is not None:
            append_line(error, note)
        raise


def _caution(found: list[str]) -> str | None:
    return f"The model was logged with {', and '.join(found[:6])}. {_ADVICE}" if found else None


def _own_environment(job: SourceJob, logged: Logged, crew: Crew) -> Environment:
    """Built by a worker, so that the installer has its time limit and its log, and ends with us."""
    if not switches.allows(switches.CODE):
        raise UsageError(
            f"To install a model's requirements is to run code that the model chose, and "
            f"{switches.CODE} forbids that.\nUse --env-manager local, or unset the variable."
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    plan = plan_environment(
        job.model,
        logged,
        job.flavor,
        job.options.env_manager,
        cache / "mlflow-export" / "environments",
    )
    if (ready := plan.ready()) is not None:
        return ready
    builder = crew.start(steps.BUILD_ENVIRONMENT, "source")
    return builder.run(plan, Environment)
