"""The connection to MLflow. It uses a client of its own, and none of the fluent global state."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from mlflow_export.errors import ExportError, StoreError
from mlflow_export.tracking import causes, private
from mlflow_export.tracking.client import open_client

OWN_EXPERIMENT = "mlflow-export"


class Store:
    """The tracking server and registry that MLflow is set to, fixed when this is made."""

    def __init__(self) -> None:
        self.tracking_uri = _absolute(mlflow.get_tracking_uri())
        self.registry_uri = _absolute(mlflow.get_registry_uri())

    @functools.cached_property
    def client(self) -> Any:
        return open_client(self.tracking_uri, self.registry_uri)

    def own_experiments(self) -> list[str]:
        """Where we write when not in the source's experiment: the caller's, and then ours."""
        chosen = private.active_experiment_id() or os.getenv("MLFLOW_EXPERIMENT_ID")
        lookups = [(self.client.get_experiment, chosen)] + [
            (self.client.get_experiment_by_name, name)
            for name in (os.getenv("MLFLOW_EXPERIMENT_NAME"), OWN_EXPERIMENT)
        ]
        found = (if_visible(get, key) for get, key in lookups if key)
        return [e.experiment_id for e in found if e and e.lifecycle_stage == "active"]

    def create_in(self, experiment_id: str | None, create: Callable[[str], Any]) -> Any:
        """Call `create` with the first experiment that lets it, starting with the given one."""
        for candidate in self._writable_candidates(experiment_id):
            try:
                return create(candidate)
            except MlflowException as error:
                if not is_refusal(error):
                    raise
                refusal = error
        raise refusal

    def _writable_candidates(self, experiment_id: str | None) -> Iterator[str]:
        if experiment_id is not None:
            yield experiment_id
        yield from self.own_experiments()
        try:
            yield self.client.create_experiment(OWN_EXPERIMENT)
        except MlflowException:  # another process may just have made it
            if (experiment := self.client.get_experiment_by_name(OWN_EXPERIMENT)) is None:
                raise
            yield experiment.experiment_id


def is_refusal(error: MlflowException) -> bool:
    """Whether the store answered no, as opposed to not answering."""
    return error.error_code in {
        "BAD_REQUEST",
        "ENDPOINT_NOT_FOUND",
        "INVALID_PARAMETER_VALUE",
        "INVALID_STATE",
        "NOT_FOUND",
        "PERMISSION_DENIED",
        "RESOURCE_DOES_NOT_EXIST",
    }


def if_visible(get: Callable[..., Any], *arguments: Any) -> Any:
    """Return what `get` returns, or None for something that is gone or that we may not see."""
    try:
        return get(*arguments)
    except MlflowException as error:
        if is_refusal(error):
            return None
        raise


def all_pages(search: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(**arguments, page_token=token)
        yield from page
        if not (token := page.token):
            return


@contextlib.contextmanager
def store_errors(doing: str) -> Iterator[None]:
    """Report whatever a store, its driver or the network raises as a `StoreError`."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise StoreError(f"Cannot {doing}: {causes.explain(error)}") from error


def _absolute(uri: str) -> str:
    """A relative SQLite URI would open a second database after a change of folder."""
    scheme, separator, path = uri.partition(":///")
    if scheme.endswith("sqlite") and path and not path.startswith(("/", ":", "file:")):
        return f"{scheme}{separator}{Path(path).absolute()}"
    return uri
