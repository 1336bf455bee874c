"""Captured Keras models."""

from __future__ import annotations

import contextlib
import functools
import inspect
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from mlflow_export.capturing.inside import private, saving
from mlflow_export.capturing.inside.feeds import Place, feed_of, keep_call
from mlflow_export.capturing.inside.saving import Arrays, Inputs, Written


def is_model(value: Any) -> bool:
    return isinstance(value, keras.layers.Layer)


def unwrap(model: Any) -> Any:
    return model


def why_skipped(model: Any) -> str | None:
    if not isinstance(model, keras.Model):
        return "it is a layer, not a model"
    return None if model.built or model.weights else "it is not fitted: it has not been built"


def parts(model: Any) -> Iterable[Any]:
    return private.keras_inner_layers(model)


def save(model: Any, folder: Path, variables: Mapping[str, Any]) -> Written:
    inputs, names = _find_inputs(model)
    arguments = {
        "signature": inputs.signature() if inputs else False,
        "pip_requirements": saving.requirements("keras", keras.backend.backend()),
    }
    if keras.backend.backend() != "tensorflow":
        import mlflow.keras

        mlflow.keras.save_model(model, str(folder), **arguments)
        return Written("keras", inputs is not None, inputs and inputs.samples)
    import mlflow.tensorflow

    from mlflow_export.capturing.inside.tf_modules import save_function

    try:
        custom = _custom_objects(model, variables)
        mlflow.tensorflow.save_model(model, str(folder), custom_objects=custom or None, **arguments)
        if custom or "Lambda" in {type(layer).__name__ for layer in parts(model)}:
            _require_same_answer(model, mlflow.tensorflow.load_model(str(folder)), inputs, names)
    except Exception as error:
        # Keras cannot load a lambda, nor a class whose configuration does not rebuild it.
        if inputs is None:
            raise
        print(f"Saving the graph, since Keras's own format fails: {type(error).__name__}: {error}")
        shutil.rmtree(folder, ignore_errors=True)
        keywords = {"training": False} if private.keras_takes_training(model) else {}
        save_function(model, lambda x: model(_packed(names, x), **keywords), inputs, folder)
    return Written("tensorflow", inputs is not None, inputs and inputs.samples)


def _find_inputs(model: Any) -> tuple[Inputs | None, dict[Place, str]]:
    if (dataset := feed_of(model).dataset) is not None:
        with contextlib.suppress(Exception):
            batch = next(iter(dataset)) if hasattr(dataset, "element_spec") else dataset[0]
            keep_call(model, [batch[0] if isinstance(batch, tuple) else batch], {})
    declared = _declared(model)
    for calls in feed_of(model).calls():
        names = {place: _name(place, declared) for place in calls.shapes}
        if calls.kept or not declared:
            run = functools.partial(_call, model, names)
            if inputs := saving.try_calls(calls, names, run):
                return _as_declared(inputs, declared), names
    if not declared:
        return None, {}
    names = {place: _name(place, declared) for place in declared}
    shapes = {names[p]: [-1, *(n or -1 for n in t.shape[1:])] for p, t in declared.items()}
    dtypes = {names[p]: t.dtype.replace("string", "str") for p, t in declared.items()}
    return saving.try_shapes(shapes, dtypes, functools.partial(_call, model, names)), names


def _declared(model: Any) -> dict[Place, Any]:
    graph = private.keras_graph(model)
    if not isinstance(graph, keras.Function):
        return {}
    return {(0, *path): tensor for path, tensor in keras.tree.flatten_with_path(graph.input)}


def _name(place: Place, declared: Mapping[Place, Any]) -> str:
    if isinstance(place[-1], str):
        return place[-1]
    # The layer's name, because the tensor's is not saved.
    known = place in declared
    return private.keras_layer_name(declared[place]) if known else f"input_{place[-1]}"


def _as_declared(inputs: Inputs, declared: Mapping[Place, Any]) -> Inputs:
    """Keras casts what it is given, and adds a last axis of one; the export takes the result."""
    own = {_name(place, declared): tensor for place, tensor in declared.items()}
    if len(own) == len(inputs.arrays) == 1:
        own = dict(zip(inputs.arrays, own.values(), strict=True))
    shapes, arrays = dict(inputs.shapes), dict(inputs.arrays)
    for name, array in inputs.arrays.items():
        if array.dtype.kind == "f":
            arrays[name] = array = array.astype(own[name].dtype if name in own else "float32")
        if name in own:
            if array.ndim == len(own[name].shape) - 1:
                arrays[name] = array[..., np.newaxis]
            varied = {axis for axis, size in enumerate(shapes[name]) if size == -1} | {0}
            sizes = enumerate(own[name].shape)
            shapes[name] = tuple(-1 if axis in varied else size or -1 for axis, size in sizes)
    return Inputs(shapes, arrays, inputs.are_real, inputs.answer)


def _packed(names: Mapping[Place, str], arrays: Mapping[str, Any]) -> Any:
    place = next(iter(names))
    if len(place) == 1:
        return arrays[names[place]]
    return dict(arrays) if isinstance(place[1], str) else [arrays[n] for n in names.values()]


def _call(model: Any, names: Mapping[Place, str], arrays: Arrays) -> Any:
    plain = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays.items()}
    return model.predict_on_batch(_packed(names, plain))


def _custom_objects(model: Any, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The script's own classes and functions that the model's configuration names."""
    config = str(keras.saving.serialize_keras_object(model))
    candidates = [type(model), *map(type, parts(model)), *variables.values()]
    return {
        item.__name__: item
        for item in candidates
        if (inspect.isclass(item) or inspect.isfunction(item))
        and item.__module__.partition(".")[0] not in ("keras", "tensorflow", "builtins")
        and repr(item.__name__) in config
    }


def _require_same_answer(
    model: Any, loaded: Any, inputs: Inputs | None, names: Mapping[Place, str]
) -> None:
    if inputs is not None:
        few = {name: array[:8] for name, array in inputs.arrays.items()}
        answers = (keras.tree.flatten(_call(each, names, few)) for each in (model, loaded))
        for own, reloaded in zip(*answers, strict=True):
            np.testing.assert_allclose(reloaded, own, rtol=1e-5, atol=1e-6)
