"""Runs workers' steps in the test's own process, which saves their imports: seconds a call.

Everything else about an export stays real. Tests of crashes, limits and environments, and at
least one test for each source and target, use real workers.
"""

import contextlib
import functools
import tempfile
import threading
import typing
from pathlib import Path

import pytest

from mlflow_export.processes import Crew
from mlflow_export.records.outcome import attempt, collect
from mlflow_export.system import dotted

_ONE_AT_A_TIME = threading.Lock()


class _InlineWorker:
    peak_memory = 0

    def __init__(self, step, log):
        self._step, self._log = step, log

    def run(self, job, result_type):
        step = dotted.load(self._step)
        job_type = next(iter(typing.get_type_hints(step).values()))
        job = job_type.model_validate_json(job.model_dump_json())
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._log.touch()
        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as folder:
            attempt(functools.partial(step, job), outcome := Path(folder, "outcome.json"))
            return collect(outcome, result_type)

    def stop(self):
        pass


@contextlib.contextmanager
def inline_workers():
    def start(crew, step, log_name, python=None):
        return _InlineWorker(step, crew.logs / f"{log_name}.log")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Crew, "start", start)
        patch.setattr(Crew, "prepare", lambda crew, step: None)
        yield
