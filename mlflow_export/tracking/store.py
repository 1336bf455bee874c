"""The connection to MLflow. It uses a client of its own, and none of the fluent global state."""

from __future__ import annotations

import contextlib
import functools
import getpass
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import read_mlflow_creds

from mlflow_export.errors import ExportError, StoreError, summarize
from mlflow_export.tracking import causes, private
from mlflow_export.tracking.client import open_client
from mlflow_export.tracking.services import is_databricks, service_of

OWN_EXPERIMENT = "mlflow-export"

_with_logged_models: set[str] = set()


class Store:
    """The tracking server and registry that MLflow is set to, fixed when this is made."""

    def __init__(self) -> None:
        try:
            self.tracking_uri = _absolute(mlflow.get_tracking_uri())
            self.registry_uri = _absolute(mlflow.get_registry_uri())
            urlsplit(self.tracking_uri), urlsplit(self.registry_uri)
        except ValueError:  # whose text quotes a part of the password
            raise StoreError(f"The store's URI cannot be read.\n{causes.BAD_URI}") from None
        self.service = service_of(self.registry_uri)

    @functools.cached_property
    def client(self) -> Any:
        return open_client(self.tracking_uri, self.registry_uri)

    def experiment_name(self, name: str) -> str:
        """On Databricks, an experiment's name is a path in the workspace."""
        return f"/Shared/{name}" if is_databricks(self.tracking_uri) else name

    def require_logged_models(self) -> None:
        """Refuse an MLflow 2 server before the work is done that it could not store."""
        if self.tracking_uri.startswith("http") and self.tracking_uri not in _with_logged_models:
            with store_errors("use the tracking server"):
                try:
                    self.client.get_logged_model("m-" + "0" * 32)
                except MlflowException as error:
                    if causes.lacks_logged_models(error) or not is_refusal(error):
                        raise
            _with_logged_models.add(self.tracking_uri)

    def own_experiments(self) -> list[str]:
        """Where we write when not in the source's experiment: the caller's, and then ours."""
        return self._active(os.getenv("MLFLOW_EXPERIMENT_NAME"), *self._own_names())

    def create_in(self, experiment_id: str | None, create: Callable[[str], Any]) -> Any:
        """Call `create` with the first experiment that lets it, starting with the given one."""
        self.require_logged_models()
        refusal = None
        for candidate in self._writable_candidates(experiment_id):
            try:
                return create(candidate)
            except MlflowException as error:
                if not is_refusal(error):
                    raise
                refusal = error
        why = f" ({summarize(refusal, 200)})" if refusal else ""
        shared, personal = self._own_names()
        raise StoreError(
            f"No experiment takes the results{why}: '{shared}' and '{personal}' are deleted, or "
            "you may not create or edit them.\n"
            "Restore one with `mlflow experiments restore`, or set MLFLOW_EXPERIMENT_NAME to an "
            "experiment that you may edit."
        ) from refusal

    def _writable_candidates(self, experiment_id: str | None) -> Iterator[str]:
        if experiment_id is not None:
            yield experiment_id
        yield from self._active(os.getenv("MLFLOW_EXPERIMENT_NAME"))
        for name in self._own_names():
            if (experiment := self._found_or_created(name)) is not None:
                yield experiment

    def _own_names(self) -> tuple[str, str]:
        """Under basic auth the first belongs to whoever needed it first, so each has a second."""
        shared = self.experiment_name(OWN_EXPERIMENT)
        return shared, f"{shared}-{_user(self.tracking_uri)}"

    def _active(self, *names: str | None) -> list[str]:
        """The caller's active experiment and those with these names, if they are in use."""
        chosen = private.active_experiment_id() or os.getenv("MLFLOW_EXPERIMENT_ID")
        lookups = [(self.client.get_experiment, chosen)]
        lookups += [(self.client.get_experiment_by_name, name) for name in names]
        found = (if_visible(get, key) for get, key in lookups if key)
        return [e.experiment_id for e in found if e and e.lifecycle_stage == "active"]

    def _found_or_created(self, name: str) -> str | None:
        if (experiment := if_visible(self.client.get_experiment_by_name, name)) is None:
            try:
                return str(self.client.create_experiment(name))
            except MlflowException as error:  # another process may just have made it
                experiment = if_visible(self.client.get_experiment_by_name, name)
                is_taken = error.error_code == "RESOURCE_ALREADY_EXISTS"
                if experiment is None and not (is_taken or is_refusal(error)):
                    raise
        is_active = experiment is not None and experiment.lifecycle_stage == "active"
        return experiment.experiment_id if is_active else None


def is_refusal(error: MlflowException) -> bool:
    """Whether the store answered no, as opposed to not answering."""
    return error.error_code in {
        "BAD_REQUEST",
        "CATALOG_DOES_NOT_EXIST",
        "ENDPOINT_NOT_FOUND",
        "INVALID_PARAMETER_VALUE",
        "INVALID_STATE",
        "NOT_FOUND",
        "PERMISSION_DENIED",
        "QUOTA_EXCEEDED",
        "RESOURCE_DOES_NOT_EXIST",
        "SCHEMA_DOES_NOT_EXIST",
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


def _user(tracking_uri: str) -> str:
    """The name that we log in to the server with, or else to this machine."""
    in_uri = urlsplit(tracking_uri) if tracking_uri.startswith("http") else None
    if in_uri and in_uri.username and in_uri.password:  # a name alone may be a token
        return unquote(in_uri.username)
    try:
        return read_mlflow_creds().username or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())


def _absolute(uri: str) -> str:
    """A relative SQLite URI would open a second database after a change of folder."""
    scheme, separator, path = uri.partition(":///")
    if scheme.endswith("sqlite") and path and not path.startswith(("/", ":", "file:")):
        return f"{scheme}{separator}{Path(path).absolute()}"
    return uri
