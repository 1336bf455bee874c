"""Captured torch modules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mlflow.pytorch
import torch

from mlflow_export.capturing.inside import private, saving
from mlflow_export.capturing.inside.feeds import Calls, Place, feed_of
from mlflow_export.capturing.inside.saving import Arrays, Inputs, Written
from mlflow_export.system.versions import if_taken


def is_model(value: Any) -> bool:
    return isinstance(value, torch.nn.Module)


def unwrap(model: Any) -> Any:
    """Unwrap `torch.compile` and `DataParallel`, keeping the inputs that they received."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        inner = model.module
    elif type(model).__name__ == "OptimizedModule":
        inner = private.torch_uncompiled(model)
    else:
        return model
    feed_of(inner).forms.update(feed_of(model).forms)
    return unwrap(inner)


def why_skipped(model: Any) -> str | None:
    tensors = [*model.parameters(), *model.buffers()]
    if private.torch_is_loss(model):
        return "it is a loss"
    if not tensors:
        return "it has no weights"
    if any(torch.nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors):
        return "it is not fitted: its weights have no values yet"
    if isinstance(model, torch.nn.ModuleList | torch.nn.ModuleDict):
        return "it only holds other modules"
    return None


def parts(model: Any) -> Iterable[Any]:
    return list(model.modules())[1:]


def save(model: Any, folder: Path, variables: Mapping[str, Any]) -> Written:
    model = model.cpu()
    for module in model.modules():
        module.training = False  # `eval()` raises on the module of an exported program
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                vars(module)[name] = value.detach()  # left by training; it cannot be copied
    inputs, warnings = _find_inputs(model, variables)
    mlflow.pytorch.save_model(
        model,
        str(folder),
        signature=inputs.signature() if inputs else False,
        pip_requirements=saving.requirements("torch"),
        # pt2 would keep the rows that it was traced on.
        **if_taken(mlflow.pytorch.save_model, serialization_format="pickle"),
    )
    return Written("pytorch", inputs is not None, inputs and inputs.samples, warnings=warnings)


def _find_inputs(model: Any, variables: Mapping[str, Any]) -> tuple[Inputs | None, tuple[str, ...]]:
    # A best epoch's copy, a reloaded checkpoint or a traced form is seldom called itself.
    twins = [m for m in filter(is_model, variables.values()) if _layout(m) == _layout(model)]
    accepted = [
        (inputs, saving.left_out(_not_defaults(model, calls)))
        for each in dict.fromkeys((model, *twins))
        for calls in feed_of(each).calls()
        if (names := _names(model, calls))
        and (inputs := saving.try_calls(calls, names, _caller(model, names)))
    ]
    if accepted:  # a recurrent network's optional state would fix its batch
        return min(accepted, key=lambda found: not found[0].is_batched)
    # A script that calls `forward` itself is seen only when that calls the first layer.
    run = _caller(model, {(0,): "input"})
    first = model
    while (first := next(first.children(), None)) is not None:
        for calls in feed_of(first).calls():
            if list(calls.shapes) == [(0,)] and (
                inputs := saving.try_calls(calls, {(0,): "input"}, run)
            ):
                return inputs, ()
    layer = next((m for m in model.modules() if next(m.parameters(False), None) is not None), None)
    if isinstance(layer, torch.nn.Linear):
        dtype = str(layer.weight.dtype).removeprefix("torch.")
        return saving.try_shapes({"input": (-1, layer.in_features)}, {"input": dtype}, run), ()
    return None, ()


def _layout(model: Any) -> dict[str, Any]:
    weights = unwrap(model).named_parameters()
    return {name: None if torch.nn.parameter.is_lazy(w) else w.shape for name, w in weights}


def _parameters(model: Any) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(model.forward).parameters.values()
    except (TypeError, ValueError):  # TorchScript
        return []
    return [p for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _names(model: Any, calls: Calls) -> dict[Place, str]:
    """Tensors that are arguments go by `forward`'s names, and those in one dict by their keys."""
    places = list(calls.shapes)
    if all(len(place) == 2 and place[0] == 0 and isinstance(place[1], str) for place in places):
        return {place: str(place[1]) for place in places} if len(places) > 1 else {}
    known = dict(enumerate(parameter.name for parameter in _parameters(model)))
    return {
        (key,): key if isinstance(key, str) else known.get(key, f"input_{key}")
        for key, *within in places
        if not within
    }


def _not_defaults(model: Any, calls: Calls) -> dict[Any, Any]:
    parameters: dict[Any, inspect.Parameter] = dict(enumerate(_parameters(model)))
    parameters |= {parameter.name: parameter for parameter in parameters.values()}
    given = dict(calls.others)
    if any(len(place) == 1 for place in calls.shapes):
        given |= {place[0]: tuple for place in calls.shapes if len(place) > 1}
    return {
        parameters[key].name if key in parameters else key: value
        for key, value in given.items()
        if key not in parameters or parameters[key].default != value
    }


def _caller(model: Any, names: Mapping[Place, str]) -> Any:
    return functools.partial(_call, model, names)


def _call(model: Any, names: Mapping[Place, str], arrays: Arrays) -> Any:
    tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
    with torch.no_grad():
        if all(len(place) == 2 for place in names):
            return model(tensors)
        if len(tensors) > 1 and set(tensors) <= {p.name for p in _parameters(model)}:
            return model(**tensors)
        return model(*tensors.values())
