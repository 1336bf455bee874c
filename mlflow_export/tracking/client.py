"""MLflow's client, but no tag, parameter or log that it stores holds a secret.

The names of the models that it reads or creates are never redacted.
"""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import Any

import mlflow

from mlflow_export.redaction import keep_whole, redact, redact_values, remember
from mlflow_export.system.outlets import redact_files
from mlflow_export.tracking import private

_WRITERS = (
    *("create_experiment", "set_experiment_tag"),
    *("create_run", "set_tag", "log_param", "log_artifact", "log_artifacts"),
    *("create_logged_model", "set_logged_model_tags", "log_model_params"),
    *("create_registered_model", "set_registered_model_tag"),
    *("create_model_version", "set_model_version_tag"),
)
_READERS = (
    *("get_registered_model", "search_registered_models"),
    *("get_model_version", "get_model_version_by_alias", "search_model_versions"),
    *("get_logged_model", "search_logged_models"),
)
_SIGNATURES = {name: inspect.signature(getattr(mlflow.MlflowClient, name)) for name in _WRITERS}


def open_client(tracking_uri: str, registry_uri: str) -> Any:
    remember(tracking_uri, registry_uri)
    client = mlflow.MlflowClient(tracking_uri, registry_uri)
    for name in _WRITERS:
        setattr(client, name, functools.partial(_write_redacted, client, name))
    for name in _READERS:
        setattr(client, name, functools.partial(_read_names, client, name))
    if redact(tracking_uri) != tracking_uri:
        private.print_no_links(client)
    return client


def _read_names(client: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    found = getattr(type(client), name)(client, *arguments, **keywords)
    for entity in found if isinstance(found, list) else [found]:
        aliases = getattr(entity, "aliases", ())  # a method that raises, in Unity Catalog's lists
        for own in (entity.name, *(() if callable(aliases) else aliases)):
            keep_whole(own)
    return found


def _write_redacted(client: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    given = _SIGNATURES[name].bind(client, *arguments, **keywords)
    if "name" in given.arguments:
        keep_whole(given.arguments["name"])
    for key in {"tags", "params", "value"} & given.arguments.keys():
        given.arguments[key] = redact_values(given.arguments[key])
    for key in {"local_path", "local_dir"} & given.arguments.keys():
        redact_files((path := Path(given.arguments[key]), *path.rglob("*")))
    return getattr(type(client), name)(*given.args, **given.kwargs)
