"""The functions of the Python interface that work on logged models and their exports."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError, suggest
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline import delivery, intact
from mlflow_export.pipeline.address_name import name_for
from mlflow_export.pipeline.request import make_request
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.pipeline.run import run_pipeline
from mlflow_export.pipeline.trial import run_trial
from mlflow_export.processes import Crew
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tools.verify import verify_export
from mlflow_export.tracking import lookup
from mlflow_export.tracking.addresses import export_held_by
from mlflow_export.tracking.resolve import Source, fetch
from mlflow_export.tracking.store import Store

PathLike = str | os.PathLike[str]

_log = logging.getLogger("mlflow_export")


def export(
    model: PathLike,
    to: str | Iterable[str] = "onnx",
    *,
    samples: Any = None,
    normalization: PathLike | Mapping[str, Any] | None = None,
    labels: PathLike | Iterable[str] | None = None,
    options: Mapping[str, Any] | None = None,
    output_dir: PathLike | None = None,
    force: bool = False,
    register: str | None = None,
    publish: bool = True,
) -> ExportResult:
    """Convert `model`, check each export against it, and log those that pass, linked to it.

    Args:
        model: An MLflow model URI or folder, a model file, or a SavedModel.
        to: The targets.
        samples: Real rows to check on: a DataFrame, an array, a dict of arrays, or a path.
        normalization: Pre- and post-processing metadata, or the path of a file with it.
        labels: The names of the classes, or the path of a file with them.
        options: Options by scope, such as `{"onnx": {"opset": 18}}`.
        output_dir: Also leave each verified export in `output_dir/<label>/`.
        force: Convert even where an export with the same key is published.
        register: Also register each verified export under this name, which may hold `{name}` and
            `{label}`.
        publish: With False, convert and check afresh, and write nothing to MLflow.

    An export that passed an earlier revision of the check is rechecked before it is reused.
    A target that fails is reported in the result. A wrong call raises `UsageError`.
    """
    _checked(model)
    with scratch_folder() as work:
        request = make_request(work, to, samples, normalization, labels, options)
        name = name_for(request, register, publish)
        run = functools.partial(run_pipeline, force=force, register=name) if publish else run_trial
        result = run(
            model,
            request,
            work,
            output_dir=None if output_dir is None else Path(output_dir).expanduser().absolute(),
            progress=functools.partial(_log.info, "%s: %s"),
        )
    for warning in dict.fromkeys(text for entry in result.exports for text in entry.warnings):
        _log.warning("%s", warning)
    return result


def list_exports(model: PathLike) -> list[Export]:
    """Return the published exports of `model`, newest first. One that is lost is `failed`."""
    store = Store()
    published = lookup.find_all(store, source := _find(store, model))
    if (held := export_held_by(store, source)) is not None:
        published.append(held)
    return [intact.entry_as_it_stands(store, found) for found in published]


def download(model: PathLike, target: str, output_dir: PathLike) -> Path:
    """Put the export of `model` with the label `target` in `output_dir/<label>/`; return that."""
    store = Store()
    source = _find(store, model)
    held = export_held_by(store, source)
    found = held if held and held.label == target else lookup.find_by_label(store, source, target)
    if found is None:
        labels = {found.label for found in (*lookup.find_all(store, source), held) if found}
        hint = suggest(target, labels) if labels else "Make one with `mlflow-export convert`."
        raise UsageError(f"{source.uri} has no export '{target}'. {hint}")
    found = intact.whole_instead(store, source, found)
    if found.is_older:
        _log.warning(
            "%s passed only revision %d of the check. To recheck it, repeat the `convert` call "
            "that made it.",
            found.uri,
            found.revision,
        )
    destination = Path(output_dir).expanduser().absolute() / Path(found.label).name
    delivery.require_replaceable(destination)
    return delivery.deliver(destination, functools.partial(fetch, store, found.uri))


def verify(export: PathLike, *, device: str | None = None, samples: Any = None) -> Export:
    """Check an export's files against their hashes, and rerun it on its golden data.

    Args:
        export: An export's URI or folder.
        device: For an android export: the adb serial of a phone to run it on.
        samples: Rows, as for `export`. The export is then compared with its source, on these and
            on edge rows, and not with its golden data. Nothing is written to MLflow.
    """
    with scratch_folder() as work:
        return verify_export(_checked(export), device, samples, work)


def _find(store: Store, model: PathLike) -> Source:
    with scratch_folder() as work, Crew(work) as crew:
        return find_source(_checked(model), SourceOptions(), store, crew, work, only_logged=True)


def _checked(model: Any) -> PathLike:
    if not isinstance(model, str | os.PathLike):
        raise UsageError(
            f"A model is named by a URI or a path, and this is a {type(model).__name__}. "
            "Log the model with MLflow, and pass the `model_uri` that log_model returns."
        )
    return model
