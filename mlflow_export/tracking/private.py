"""Every private name of MLflow that is used. Any release may drop one.

MLflow is imported late, since it imports this module itself, through the registry plugin.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def active_experiment_id() -> str | None:
    """MLflow has no public way to read the active experiment without creating it."""
    from mlflow.tracking import fluent

    found: str | None = fluent._active_experiment_id
    return found


def download_file(repository: Any, name: str, destination: Path) -> Path:
    """The public way asks first whether it is a folder, and draws a progress bar."""
    repository._download_file(name, str(destination))
    return destination


def print_no_links(client: Any) -> None:
    """A client that ends a run prints a link to it, with any password of the tracking URI."""
    client._tracking_client._log_url = lambda run_id: None


def create_version_from(client: Any, folder: Path, name: str, source: str, **fields: Any) -> Any:
    """Only this way does Unity Catalog record `source`, and take its copy from `folder`."""
    return client._create_model_version(name, source, local_model_path=str(folder), **fields)


def registry_store_builder(uri: str) -> Callable[..., Any]:
    # Not `get_store`: it holds a lock while it calls us, and shares its stores between callers.
    from mlflow.tracking._model_registry.utils import _get_store_registry

    server = sys.modules.get("mlflow.server.handlers")  # its builders know of read replicas
    registry = getattr(server, "_model_registry_store_registry", None)
    if registry is None or uri.startswith("http"):
        registry = _get_store_registry()
    builder: Callable[..., Any] = registry.get_store_builder(uri)
    return builder
