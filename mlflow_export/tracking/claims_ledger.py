"""The runs in which watchers record their claims, and how all of them come to use the same."""

from __future__ import annotations

import contextlib
import itertools
import threading
import uuid
from typing import Any

from mlflow.exceptions import MlflowException

from mlflow_export.tracking.store import Store, if_visible, store_errors

EXPERIMENT = "mlflow-export-claims"

# A run is read whole and its parameters cannot be deleted, so claims are spread over several.
_PAGES = 16
_PAGES_TAG = "mlflow_export_ledger"
_NOTE = "mlflow-export's watchers record here who converts what. It holds no results."

_lock = threading.Lock()
_known: dict[str, list[str]] = {}


def page_for(store: Store, subject: str) -> Any:
    """The run, freshly read, that holds the claims on `subject`, a hexadecimal hash."""
    index = int(subject[:4], 16) % _PAGES
    if (pages := _known.get(store.tracking_uri)) and (run := _usable(store, pages[index])):
        return run
    return store.client.get_run(open_ledger(store)[index])


def open_ledger(store: Store) -> list[str]:
    """Return the ids of the ledger's runs."""
    with _lock, store_errors(f"open the experiment {EXPERIMENT}"):
        _known[store.tracking_uri] = pages = _find_or_create(store)
    return pages


def _find_or_create(store: Store) -> list[str]:
    """A deleted experiment keeps its name, so a ledger that was deleted has a numbered heir."""
    folder = "/Shared/" if store.tracking_uri.startswith("databricks") else ""
    for number in itertools.count(1):
        name = folder + (EXPERIMENT if number == 1 else f"{EXPERIMENT}-{number}")
        experiment = store.client.get_experiment_by_name(name) or _create(store, name)
        pages: list[str] = experiment.tags.get(_PAGES_TAG, "").split()
        if len(pages) == _PAGES and all(_usable(store, page) for page in pages):
            return pages
    raise AssertionError("unreachable")


def _create(store: Store, name: str) -> Any:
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
        return winner
    return client.get_experiment(draft)


def _usable(store: Store, run_id: str) -> Any:
    run = if_visible(store.client.get_run, run_id)
    return run if run is not None and run.info.lifecycle_stage == "active" else None
