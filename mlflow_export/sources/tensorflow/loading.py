"""Loads a logged model as MLflow's pyfunc does, or the graph of it that the options choose."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import mlflow.keras
import mlflow.tensorflow
import tensorflow as tf

from mlflow_export.errors import UsageError, summarize
from mlflow_export.graphs.tensorflow.private import parse_saved_model
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.saved_model import is_saved_model
from mlflow_export.sources.signatures import SERVE, SERVING_DEFAULT, choose_signature
from mlflow_export.sources.tensorflow.models import FunctionModel, KerasModel, Model, SessionModel

Wrapper = Literal["keras", "stacking_keras", "module", "estimator", "none"]


@dataclass(frozen=True)
class Loaded:
    model: Model
    files: Path
    wrapper: Wrapper
    """Which of MLflow's pyfunc wrappers answers for this graph."""


def load(folder: Path, logged: Any, options: SourceOptions) -> Loaded:
    flavor = logged.flavors.get("keras") or logged.flavors["tensorflow"]
    if "saved_model_dir" in flavor:
        return _load_saved_model(folder / flavor["saved_model_dir"], flavor, logged, options)
    data = folder / flavor.get("data", "")
    wrapper: Wrapper = "stacking_keras" if "keras_backend" in flavor else "keras"
    if is_saved_model(data / "model"):  # `save_exported_model=True`, or Keras 2
        loaded = _load_saved_model(data / "model", flavor, logged, options)
        return loaded if options.signature_key else Loaded(loaded.model, loaded.files, wrapper)
    _choose_tags([(SERVE,)], options.tags)
    choose_signature([SERVING_DEFAULT, SERVE], options.signature_key)
    if wrapper == "stacking_keras":
        model = mlflow.keras.load_model(str(folder), load_model_kwargs={"compile": False})
    else:
        model = mlflow.tensorflow.load_model(str(folder), keras_model_kwargs={"compile": False})
    schema = logged.get_input_schema()
    return Loaded(KerasModel(model, bool(schema and schema.has_input_names())), data, wrapper)


def _load_saved_model(path: Path, flavor: Any, logged: Any, options: SourceOptions) -> Loaded:
    # A bare SavedModel has no pyfunc, and nobody has chosen a graph for it.
    estimator = "signature_def_key" in flavor and "python_function" in logged.flavors
    graphs = _read_meta_graphs(path)
    tags = _choose_tags(graphs, options.tags or (flavor["meta_graph_tags"] if estimator else ()))
    keys = sorted(key for key in graphs[tags].signature_def if not key.startswith("__saved_model"))
    wanted = options.signature_key or (flavor["signature_def_key"] if estimator else None)
    wrapper: Wrapper = "estimator" if estimator else "none"
    if not graphs[tags].HasField("object_graph_def"):
        return Loaded(SessionModel(path, tags, choose_signature(keys, wanted)), path, wrapper)
    root = tf.saved_model.load(str(path), tags=list(tags))
    function = getattr(root, "serve" if flavor.get("save_exported_model") else "__call__", None)
    called = not keys or ("python_function" in logged.flavors and "keras_version" not in flavor)
    called = called or flavor.get("save_exported_model")
    if wanted is None and called and getattr(function, "concrete_functions", None):
        return Loaded(FunctionModel(root, function), path, "module")
    signature = root.signatures[choose_signature(keys, wanted)]
    return Loaded(FunctionModel(root, signature), path, wrapper)


def _choose_tags(known: Collection[tuple[str, ...]], wanted: Collection[str]) -> tuple[str, ...]:
    if not wanted and len(known) == 1:
        return next(iter(known))
    if (tags := tuple(sorted(set(wanted or [SERVE])))) in known:
        return tags
    raise UsageError(
        f"The model has no graph with the tags '{','.join(tags)}'.\n"
        f"Set source.tags to one of: {'; '.join(','.join(tags) for tags in known)}."
    )


def _read_meta_graphs(path: Path) -> dict[tuple[str, ...], Any]:
    try:
        graphs = parse_saved_model(str(path)).meta_graphs
        if not graphs:
            raise ValueError("it holds no graph")
    except (OSError, ValueError) as error:
        raise UsageError(
            f"The SavedModel cannot be read ({summarize(error, 200)}).\n"
            "Check that saved_model.pb is whole."
        ) from error
    return {tuple(sorted(set(graph.meta_info_def.tags))): graph for graph in graphs}
