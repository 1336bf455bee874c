"""Captured `tf.Module`s."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import mlflow.tensorflow
import tensorflow as tf

from mlflow_export.capturing.inside import saving
from mlflow_export.capturing.inside.feeds import Calls, Feed, Place, feed_of
from mlflow_export.capturing.inside.saving import Arrays, Inputs, Written
from mlflow_export.capturing.inside.watching import TF_METHODS


def is_model(value: Any) -> bool:
    return isinstance(value, tf.Module)


def unwrap(model: Any) -> Any:
    return model


def why_skipped(model: Any) -> str | None:
    if not any(_methods(model)):
        return f"it has no method to export (one of {', '.join(TF_METHODS)})"
    if not model.variables and not any(any(_calls(model, name)) for name in _methods(model)):
        return "it is not fitted: it has no variables, and was never called"
    return None


def parts(model: Any) -> Iterable[Any]:
    return tf.train.TrackableView(model).descendants()[1:]


def save(model: Any, folder: Path, variables: Mapping[str, Any]) -> Written:
    for name in _methods(model):
        method = getattr(model, name)
        for calls in _calls(model, name):
            names = _names(method, calls)
            call = functools.partial(_call, method, names)
            if inputs := saving.try_calls(calls, names, functools.partial(_with_tensors, call)):
                save_function(model, call, inputs, folder)
                others = {key: value for key, value in calls.others.items() if key != "training"}
                return Written("tensorflow", True, inputs.samples, warnings=saving.left_out(others))
    pins = saving.requirements("tensorflow")
    mlflow.tensorflow.save_model(model, str(folder), signature=False, pip_requirements=pins)
    return Written("tensorflow", has_input=False)


def save_function(
    owner: Any, call: Callable[[Mapping[str, Any]], Any], inputs: Inputs, folder: Path
) -> None:
    """Save `call` as the one function of a module, which is what MLflow's pyfunc calls."""
    specs = {
        name: tf.TensorSpec(
            [None if size == -1 else size for size in shape],
            tf.string if inputs.arrays[name].dtype.kind in "OUS" else inputs.arrays[name].dtype,
            name if len(inputs.shapes) > 1 else "input",
        )
        for name, shape in inputs.shapes.items()
    }
    module = tf.Module()
    module.owner = owner
    if len(specs) > 1:
        module.__call__ = tf.function(lambda tensors: call(tensors), input_signature=[specs])
    else:
        ((name, spec),) = specs.items()
        module.__call__ = tf.function(lambda tensor: call({name: tensor}), input_signature=[spec])
    mlflow.tensorflow.save_model(
        module,
        str(folder),
        signature=inputs.signature() if inputs.is_batched else False,  # MLflow refuses any other
        pip_requirements=saving.requirements("tensorflow"),
    )


def _methods(model: Any) -> list[str]:
    """The usual names for inference, else a module's only `tf.function`."""
    usual = [name for name in TF_METHODS if callable(getattr(model, name, None))]
    members = {**vars(type(model)), **vars(model)}
    traced = [name for name, member in members.items() if hasattr(member, "get_concrete_function")]
    return usual or (traced if len(traced) == 1 else [])


def _calls(model: Any, name: str) -> Iterator[Calls]:
    """What the method was fed, and then what its input signature declares."""
    method = getattr(model, name)
    is_traced = hasattr(method, "get_concrete_function")
    declared = {(n,): s for n, s in enumerate(getattr(method, "input_signature", None) or ())}
    known = all(isinstance(s, tf.TensorSpec) and s.shape.rank for s in declared.values())
    own = None
    if declared and known:
        own = Calls(
            {place: spec.dtype.name.replace("string", "str") for place, spec in declared.items()},
            {place: tuple(size or -1 for size in spec.shape) for place, spec in declared.items()},
            {},
        )
    feed = feed_of(method) if is_traced else feed_of(model).methods.get(name, Feed())
    for calls in feed.calls():
        if own is not None and calls.shapes.keys() == own.shapes.keys():
            kept = [{p: a.astype(own.dtypes[p]) for p, a in call.items()} for call in calls.kept]
            yield Calls(own.dtypes, own.shapes, {}, calls.count, kept)
        else:
            yield calls
    if own is not None:
        yield own


def _names(method: Any, calls: Calls) -> dict[Place, str]:
    parameters = inspect.signature(getattr(method, "python_function", method)).parameters
    known: dict[Any, str] = dict(enumerate(name for name in parameters if name != "self"))
    return {
        place: place[-1]
        if isinstance(place[-1], str)
        else "_".join([known.get(place[0], f"input_{place[0]}"), *map(str, place[1:])])
        for place in calls.shapes
    }


def _with_tensors(call: Callable[[Mapping[str, Any]], Any], arrays: Arrays) -> Any:
    return call({name: tf.constant(array) for name, array in arrays.items()})


def _call(method: Any, names: Mapping[Place, str], tensors: Mapping[str, Any]) -> Any:
    """Put each tensor where the script put it."""
    given: dict[Any, Any] = {}
    for (key, *within), name in names.items():
        if not within:
            given[key] = tensors[name]
        elif isinstance(within[0], str):
            given.setdefault(key, {})[within[0]] = tensors[name]
        else:
            given.setdefault(key, []).append(tensors[name])
    keywords = {key: value for key, value in given.items() if isinstance(key, str)}
    return method(*(value for key, value in given.items() if key not in keywords), **keywords)
