"""The writes of `prune`. Each looks again first, and returns why it held back, or None."""

from __future__ import annotations

from typing import Any

from mlflow_export.tracking import leftovers
from mlflow_export.tracking.inventory import Inventory
from mlflow_export.tracking.store import Store, if_visible

_CHANGED = "it has just changed"


def delete_export(inventory: Inventory, model: Any) -> str | None:
    client = inventory.store.client
    if references := inventory.references_now(model):
        return references[0].text
    # Last, because a call that is about to link or register it tags it first.
    if (now := if_visible(client.get_logged_model, model.model_id)) is None:
        return None  # another call was faster
    if (now.status, now.tags) != (model.status, model.tags):
        return _CHANGED
    client.delete_logged_model(model.model_id)
    return None


def close_upload(inventory: Inventory, model: Any) -> str | None:
    store = inventory.store
    if references := inventory.references_now(model):
        return references[0].text
    is_dead = leftovers.why_upload_is_dead(model, run_of(store, model))
    if not is_dead or store.client.get_logged_model(model.model_id).status != "PENDING":
        return _CHANGED
    store.client.finalize_logged_model(model.model_id, "FAILED")
    return None


def close_run(store: Store, run_id: str) -> str | None:
    run = store.client.get_run(run_id)
    if run.info.status != "RUNNING" or not leftovers.why_run_is_dead(run):
        return _CHANGED
    store.client.set_terminated(run_id, "KILLED")
    return None


def run_of(store: Store, model: Any) -> Any:
    return if_visible(store.client.get_run, model.source_run_id) if model.source_run_id else None
