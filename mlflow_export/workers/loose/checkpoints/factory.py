"""`source.factory`: builds the module that a state dict belongs to."""

from __future__ import annotations

import ast
import importlib
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from mlflow_export.errors import ExportError, UsageError, suggest, summarize
from mlflow_export.jobs.loose import CODE_FOLDER, LooseJob
from mlflow_export.workers.loose.definitions import Definitions

_TRAINING_CALLS = {
    *("backward", "fit", "train", "main", "parse_args", "start_run"),
    *("save", "save_file", "save_checkpoint"),
}


def builder(job: LooseJob, content: Any) -> Callable[[], torch.nn.Module]:
    """As in Lightning, the factory gets the checkpoint's hyperparameters that it can take."""
    named = f"source.factory={job.options.factory}"
    factory = _find(job, named)
    arguments = _arguments(factory, content if isinstance(content, Mapping) else {})

    def build() -> torch.nn.Module:
        try:
            module = factory(**arguments)
        except (ExportError, ModuleNotFoundError):
            raise
        except Exception as error:
            advice = "Name a function that takes no arguments and builds the module on the CPU."
            if isinstance(error, FileNotFoundError):
                advice = "It runs from a copy. To copy its data too, name its package in "
                advice += "source.code_paths."
            raise UsageError(
                f"Cannot use {named}: it raises {summarize(error, 300)}\n{advice}"
            ) from error
        if not isinstance(module, torch.nn.Module):
            raise UsageError(
                f"Cannot use {named}: it returns a {type(module).__name__}.\n"
                "Name a class or function that returns the torch.nn.Module alone."
            )
        if callable(getattr(module, "configure_model", None)):  # Lightning's, for layers made late
            module.configure_model()
        return module

    return build


def _find(job: LooseJob, named: str) -> Any:
    home, _, dotted = str(job.options.factory).partition(":")
    name, _, rest = dotted.partition(".")
    script = job.model.joinpath(CODE_FOLDER, *home.split(".")).with_suffix(".py")
    found = None
    if not (script.is_file() and _trains(ast.parse(script.read_bytes(), script))):
        found = getattr(module := importlib.import_module(home), name, None)
        if found is None and not script.is_file():
            raise UsageError(
                f"Cannot use {named}: {home} has no '{name}'. {suggest(name, dir(module))}"
            )
    if found is None:
        found = Definitions([script]).find(name)
    if found is None:
        nodes = ast.parse(script.read_bytes()).body
        known = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        raise UsageError(f"Cannot use {named}: {home} defines no '{name}'. {suggest(name, known)}")
    found = operator.attrgetter(rest)(found) if rest else found
    if isinstance(found, torch.nn.Module) or not callable(found):
        raise UsageError(
            f"Cannot use {named}: it is a {type(found).__name__}.\n"
            "Name a class or function that returns the module."
        )
    return found


def _trains(node: ast.AST) -> bool:
    """Whether importing a script would train again, and perhaps write over the checkpoint."""
    is_guard = isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
    if is_guard or isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
        return False
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _TRAINING_CALLS:
        return True
    return any(map(_trains, ast.iter_child_nodes(node)))


def _arguments(factory: Any, content: Mapping[str, Any]) -> dict[str, Any]:
    if (saved := content.get("hyper_parameters")) is None:
        return {}
    parameters = inspect.signature(factory).parameters
    if (name := content.get("hparams_name")) in parameters and name not in (None, "kwargs"):
        return {name: saved}
    saved = saved if isinstance(saved, Mapping) else vars(saved)
    # A library's builder would pass the learning rate on to a layer.
    takes_any = hasattr(factory, "load_from_checkpoint") and any(
        parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    return {k: v for k, v in saved.items() if k in parameters or (takes_any and k[0] != "_")}


def disarm_unsaved(module: torch.nn.Module, build: Callable[[], torch.nn.Module]) -> None:
    """Random values that are in no state dict are not those of training: make using one an error.

    Such are layers in a plain list, and tensors that are no buffers. Many are never used for an
    answer, as `example_input_array` is, so the module is not refused for having them.
    """
    if not (unsaved := dict(_unsaved(module))):
        return
    again = dict(_unsaved(build()))
    for (path, name), arrays in unsaved.items():
        others = again.get((path, name), [])
        if len(others) != len(arrays) or not all(map(_same, arrays, others)):
            delattr(owner := module.get_submodule(path), name)
            setattr(owner, name, _raising(f"{path}.{name}".lstrip(".")))


def _unsaved(module: torch.nn.Module) -> Iterator[tuple[tuple[str, str], list[Any]]]:
    saved = module.state_dict(keep_vars=True)
    known = set(map(id, saved.values()))
    for path, layer in module.named_modules():
        for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items():
            # Pruning and the older weight and spectral norms compute theirs before each call.
            is_derived = hasattr(layer, f"{name}_orig") or hasattr(layer, f"{name}_g")
            if name in vars(_PLAIN) or is_derived:
                continue
            if arrays := [array for array in _arrays(value) if id(array) not in known]:
                yield (path, name), arrays


_PLAIN = torch.nn.Module()


def _arrays(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, torch.Tensor | np.ndarray):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from value.parameters()
    elif isinstance(value, dict | list | tuple) and depth < 3:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item, depth + 1)


def _same(first: Any, second: Any) -> bool:
    if first.shape != second.shape:
        return False
    return bool(((first == second) | (first != first)).all())


def _raising(name: str) -> Any:
    """Its class is made here, and so is pickled by value: the model loads without this package."""

    def refuse(*arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError(
            f"The module's '{name}' is random, and is not among the weights, so its trained value "
            "is lost. Keep it in a buffer or an nn.ModuleList, and save the weights again."
        )

    uses = ("call", "iter", "len", "getitem", "array", "add", "sub", "mul", "matmul", "truediv")
    members: dict[str, Any] = {f"__{use}__": refuse for use in uses}
    members["__torch_function__"] = classmethod(refuse)
    members |= dict.fromkeys(("to", "T", "t", "shape", "view", "unsqueeze"), property(refuse))
    return type("RandomAndNotInTheFile", (), members)()
