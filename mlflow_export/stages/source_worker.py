"""Starts a worker in an environment in which the source model loads."""

from __future__ import annotations

from typing import TypeVar

from mlflow_export.manifest import Record
from mlflow_export.routes import source_route
from mlflow_export.sources.jobs import SourceJob
from mlflow_export.worker import Crew

_Result = TypeVar("_Result", bound=Record)


def run_source_worker(
    step: str, job: SourceJob, result_type: type[_Result], flavor: str, crew: Crew
) -> _Result:
    source_route(flavor).needs.require(f"A model of the {flavor} flavor")
    return crew.start(step, "source").run(job, result_type)
