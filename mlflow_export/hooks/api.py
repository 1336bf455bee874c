"""The reconciler, from Python."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from mlflow_export.errors import UsageError
from mlflow_export.hooks.cluster import connected
from mlflow_export.hooks.reconciler import Reconciler
from mlflow_export.hooks.rules import RulesFile
from mlflow_export.records.results import ExportResult


def reconcile(
    rules: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    ray: str | None = None,
    recheck: bool = False,
) -> list[ExportResult]:
    """Make the exports that the rules call for and the registry lacks, like `watch --once`.

    Args:
        rules: The path of a rules file.
        jobs: How many models to export at once. The default is 1, or a Ray cluster's CPUs.
        ray: The address of a Ray cluster to export on.
        recheck: Also recheck the exports that passed an earlier revision of the check.

    Returns one result for each version that a rule applies to. What was verified earlier has
    `reused` set, and what was refused earlier has its status and reason.
    """
    if not isinstance(rules, str | os.PathLike):
        raise UsageError(f"`rules` is a file's path, and this is a {type(rules).__name__}.")
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise UsageError(f"`jobs` is a whole number from 1 up, and this is {jobs!r}.")
    with open_reconciler(RulesFile(rules), jobs, ray, recheck) as reconciler:
        return reconciler.run_once()


@contextlib.contextmanager
def open_reconciler(
    rules: RulesFile, jobs: int | None, ray: str | None, recheck: bool = False
) -> Iterator[Reconciler]:
    if ray is None:
        yield Reconciler(rules, jobs or 1, recheck=recheck)
        return
    with connected(ray) as cluster:
        yield Reconciler(rules, jobs or cluster.cpus, cluster.run, recheck)
