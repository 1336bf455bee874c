"""Finds the inner module to export in place of the logged one."""

from __future__ import annotations

import torch

from mlflow_export.errors import UnsupportedError, UsageError, suggest
from mlflow_export.sources.torch.loading import Loaded

_LIGHTNING_STEPS = ("training_step", "validation_step", "test_step", "predict_step")


def named_submodule(loaded: Loaded, path: str) -> torch.nn.Module:
    if loaded.program is not None:
        return _cut_out(loaded.program.module(), path)
    modules = dict(loaded.module.named_modules(remove_duplicate=False))
    _require_known(path, set(modules))
    return modules[path]


def has_forward(module: torch.nn.Module) -> bool:
    forward = getattr(module, "forward", None)
    return forward is not None and getattr(forward, "__func__", None) is not torch.nn.Module.forward


def is_trainer(module: torch.nn.Module) -> bool:
    return any(hasattr(module, step) for step in _LIGHTNING_STEPS)


def wrapped_model(wrapper: torch.nn.Module) -> str | None:
    """The name of the child that does a wrapper's work, where there is no doubt about it."""
    children = dict(wrapper.named_children())
    if "model" in children:
        return "model"
    trained = [
        name for name, child in children.items() if next(child.parameters(), None) is not None
    ]
    return trained[0] if len(trained) == 1 else None


def _require_known(path: str, paths: set[str]) -> None:
    if path not in paths - {""}:
        raise UsageError(f"The model has no submodule '{path}'. {suggest(path, paths - {''})}")


def _cut_out(whole: torch.fx.GraphModule, path: str) -> torch.fx.GraphModule:
    """Reduce a saved program to the operators that `path` ran, fed by the program's own inputs.

    A program has no modules left, only a note on each operator of the ones that called it.
    """
    graph = whole.graph
    callers = {
        node: {name for name, _ in node.meta.get("nn_module_stack", {}).values()}
        for node in graph.nodes
        if node.op == "call_function"
    }
    _require_known(path, set().union(*callers.values()))
    inside = dict.fromkeys(node for node, names in callers.items() if path in names)
    given = dict.fromkeys(
        argument
        for node in inside
        for argument in node.all_input_nodes
        if argument not in inside and argument.op != "get_attr" and _is_tensor(argument)
    )
    inputs = graph.find_nodes(op="placeholder")
    if set(given) != set(inputs):
        if [_kind(node) for node in given] != [_kind(node) for node in inputs]:
            raise UnsupportedError(
                f"The submodule '{path}' takes {[_kind(node) for node in given]}, and the model's "
                f"inputs are {[_kind(node) for node in inputs]}.\n"
                "Log that submodule as a model of its own."
            )
        for argument, replacement in zip(given, inputs, strict=True):
            argument.replace_all_uses_with(replacement, lambda user: user in inside)
    results = [
        node
        for node in inside
        if _is_tensor(node) and (not node.users or any(user not in inside for user in node.users))
    ]
    part = torch.fx.Graph()
    copies = {node: part.placeholder(node.name) for node in inputs}

    def copy(node: torch.fx.Node) -> torch.fx.Node:
        if node not in copies:
            copies[node] = part.node_copy(node, copy)
        return copies[node]

    for node in inside:
        copy(node)
    outputs = tuple(copies[node] for node in results)
    part.output(outputs if len(outputs) > 1 else outputs[0])
    return torch.fx.GraphModule(whole, part)


def _is_tensor(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _kind(node: torch.fx.Node) -> str:
    value = node.meta["val"]
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
