"""The runs in which watchers record their claims, and how all of them come to read the same.

A ledger is an experiment. There is a numbered series of them, because one may be deleted, full,
or another user's. A claim is written in the first that takes it, and looked for in all.
"""

from __future__ import annotations

import contextlib
import itertools
import uuid
from typing import Any, NamedTuple

from mlflow.exceptions import MlflowException

from mlflow_export.tracking.store import Store, if_visible, is_refusal, store_errors

EXPERIMENT = "mlflow-export-claims"

# A run is read whole and its parameters cannot be deleted, so claims are spread over several.
_PAGES = 16
_PAGES_TAG = "mlflow_export_ledger"
_NOTE = "mlflow-export's watchers record here who converts what. It holds no results."

_FULL = 1500  # Databricks allows a run 1,600 parameters; the rest is room for racing writers
_MOST_HIDDEN = 32


class Pages(NamedTuple):
    runs: list[Any]
    """One of each ledger that we may read, oldest first."""
    next_name: str
    """What a new ledger would be called."""

    @property
    def with_room(self) -> list[Any]:
        return [run for run in self.runs if len(run.data.params) < _FULL]


def pages_for(store: Store, subject: str) -> Pages:
    """The runs, freshly read, that hold the claims on `subject`, a hexadecimal hash."""
    index, hidden = int(subject[:4], 16) % _PAGES, 0
    runs: list[Any] = []
    for number in itertools.count(1):
        name = store.experiment_name(EXPERIMENT if number == 1 else f"{EXPERIMENT}-{number}")
        try:
            experiment = store.client.get_experiment_by_name(name)
        except MlflowException as error:
            if not is_refusal(error) or (hidden := hidden + 1) > _MOST_HIDDEN:
                raise
            continue
        if experiment is None:
            return Pages(runs, name)
        pages = experiment.tags.get(_PAGES_TAG, "").split()
        if len(pages) == _PAGES and (run := _usable(store, pages[index])):
            runs.append(run)
    raise AssertionError("unreachable")


def open_ledger(store: Store) -> None:
    """Create a ledger if there is none."""
    with store_errors(f"open the experiment {EXPERIMENT}"):
        if not (pages := pages_for(store, "0")).runs:
            add_ledger(store, pages.next_name)


def add_ledger(store: Store, name: str) -> None:
    """Fill an experiment, and only then give it `name`, which the store grants to one alone."""
    client = store.client
    draft = client.create_experiment(
        f"{name}-draft-{uuid.uuid4().hex[:8]}", tags={"mlflow.note.content": _NOTE}
    )
    pages = [client.create_run(draft, run_name=f"claims-{n}").info.run_id for n in range(_PAGES)]
    for page in pages:
        client.update_run(page, "FINISHED")  # `set_terminated` would print a link to each
    client.set_experiment_tag(draft, _PAGES_TAG, " ".join(pages))
    try:
        client.rename_experiment(draft, name)
    except MlflowException:
        if (winner := client.get_experiment_by_name(name)) is None:
            raise
        if winner.experiment_id != draft:
            with contextlib.suppress(MlflowException):
                client.delete_experiment(draft)


def _usable(store: Store, run_id: str) -> Any:
    run = if_visible(store.client.get_run, run_id)
    return run if run is not None and run.info.lifecycle_stage == "active" else None
