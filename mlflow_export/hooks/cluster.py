"""Runs jobs on a Ray cluster.

Each job holds its own claim on a model, so the claim of a lost node expires like any other.
"""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError, UsageError, summarize
from mlflow_export.hooks.job import Job, Outcome, Stop, run_job
from mlflow_export.hooks.rules import Rule
from mlflow_export.routes import Needs
from mlflow_export.system.outlets import redacting
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.system.telemetry import OPT_OUTS
from mlflow_export.tracking.store import Store

_Files = Mapping[str, bytes]
"""File contents by path, relative to the parent of the samples' file or folder."""

_NOT_FORWARDED = ("MLFLOW_EXPORT_WEBHOOK_", "MLFLOW_RUN_ID")


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        # The reconciler retries, and a new process for each job would cost seconds of imports.
        self._task = ray.remote(num_cpus=1, max_retries=0, scheduling_strategy="SPREAD")(_on_node)
        self._variables = _variables()
        self._samples: dict[Path, tuple[str | None, Any]] = {}
        self.cpus = max(1, int(ray.cluster_resources().get("CPU", 1)))

    def run(self, job: Job, stop: Stop) -> Outcome:
        ray = self._ray
        samples = [self._shipped(rule) for rule in job.rules]
        reference = self._task.remote(job, self._variables, *samples)
        try:
            with stop.calling(lambda: ray.cancel(reference)):
                outcome: Outcome = ray.get(reference)
                return outcome
        except ray.exceptions.RayError as error:
            if stop.now.is_set():
                return Outcome(postponed=True)
            if isinstance(cause := getattr(error, "cause", None), ExportError):
                raise cause from None
            raise ExportError(
                f"Ray did not finish the job: {summarize(cause or error, 300)}\n"
                "If this repeats, check that each node has this version of mlflow-export."
            ) from error

    def _shipped(self, rule: Rule) -> Any:
        """The nodes need not share our disk, so samples go through Ray's object store, once."""
        if (path := rule.request.samples) is None:
            return None
        if self._samples.get(path, (None,))[0] != rule.request.samples_hash:
            files = (
                [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
            )
            content = {str(file.relative_to(path.parent)): file.read_bytes() for file in files}
            self._samples[path] = (rule.request.samples_hash, self._ray.put(content))
        return self._samples[path][1]


@contextlib.contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """Join a running cluster, or use the connection that the caller already has."""
    Needs("ray", ("ray",)).require("--ray")
    if address.strip() in ("", "local"):
        raise UsageError("--ray takes a running cluster's address. For this machine, use --jobs.")
    import ray

    if ray.is_initialized():
        yield Cluster(ray)
        return
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise UsageError(
            f"Cannot join the Ray cluster at {address}: {summarize(error, 300)}\n"
            "Run this on one of its nodes, with HOST:PORT as `ray start --head` printed it, and "
            "the cluster's token in RAY_AUTH_TOKEN."
        ) from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's would exit without releasing the work
    try:
        yield Cluster(ray)
    finally:
        ray.shutdown()


def _variables() -> dict[str, str]:
    """MLflow's settings go as a task argument: every Ray user can read a runtime environment."""
    store = Store()
    own = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("MLFLOW_") and not name.startswith(_NOT_FORWARDED)
    }
    uris = {"MLFLOW_TRACKING_URI": store.tracking_uri, "MLFLOW_REGISTRY_URI": store.registry_uri}
    return own | uris | OPT_OUTS


def _on_node(job: Job, variables: Mapping[str, str], *samples: _Files | None) -> Outcome:
    import mlflow

    os.environ.update(variables)
    mlflow.set_tracking_uri(variables["MLFLOW_TRACKING_URI"])
    mlflow.set_registry_uri(variables["MLFLOW_REGISTRY_URI"])
    with redacting(), scratch_folder() as work:
        rules = tuple(
            _with_samples(rule, files, work / str(index))
            for index, (rule, files) in enumerate(zip(job.rules, samples, strict=True))
        )
        return run_job(replace(job, rules=rules), Stop())


def _with_samples(rule: Rule, files: _Files | None, folder: Path) -> Rule:
    if files is None or rule.request.samples is None:
        return rule
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return replace(rule, request=replace(rule.request, samples=folder / rule.request.samples.name))
