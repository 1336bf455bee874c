"""What a captured program says about its inputs."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from mlflow_export.records.manifest import DYNAMIC, TensorSpec

# Operators whose result holds their first argument's values, in another type or arrangement.
_REARRANGING = {
    *("_to_copy", "alias", "chunk", "clone", "contiguous", "detach", "expand", "flatten"),
    *("getitem", "index", "permute", "reshape", "select", "slice", "split", "squeeze", "t", "to"),
    *("transpose", "unbind", "unsqueeze", "view"),
}


def input_nodes(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    names = set(program.graph_signature.user_inputs)
    return [node for node in program.graph.nodes if node.op == "placeholder" and node.name in names]


def input_specs(program: torch.export.ExportedProgram) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(
            name=node.name,
            dtype=str(node.meta["val"].dtype).removeprefix("torch."),
            shape=tuple(_size(size) for size in node.meta["val"].shape),
        )
        for node in input_nodes(program)
    )


def _size(size: int | torch.SymInt) -> int:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else DYNAMIC


def output_ranks(program: torch.export.ExportedProgram) -> list[int]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    outputs = (values.get(name) for name in program.graph_signature.user_outputs)
    return [value.ndim for value in outputs if isinstance(value, torch.Tensor)]


def sizes_past_bounds(program: torch.export.ExportedProgram) -> list[dict[tuple[int, int], int]]:
    """For each bound that capture put on a dynamic size: the first size past it, by input and axis.

    A bound comes from a limit of the model's, or from a branch on the size that the graph lacks.
    """
    places: dict[object, list[tuple[int, int]]] = {}
    for index, node in enumerate(input_nodes(program)):
        for axis, size in enumerate(node.meta["val"].shape):
            if _size(size) == DYNAMIC:
                places.setdefault(size.node.expr, []).append((index, axis))
    sizes = []
    for symbol, bounds in program.range_constraints.items():
        past = [int(bounds.lower) - 1] if bounds.lower.is_Integer and bounds.lower > 2 else []
        past += [int(bounds.upper) + 1] if bounds.upper.is_Integer else []
        sizes += [dict.fromkeys(places[symbol], size) for size in past if symbol in places]
    return sizes


def operator_name(node: torch.fx.Node) -> str:
    """`lstm` for `aten.lstm.input`; empty for a node that calls no operator."""
    name = getattr(node.target, "__name__", "") if node.op == "call_function" else ""
    return name.partition(".")[0]


def index_limits(program: torch.export.ExportedProgram, names: Sequence[str]) -> dict[str, int]:
    """For each input whose values index a table: the rows of the smallest such table."""
    limits = {name: _tables(node) for name, node in zip(names, input_nodes(program), strict=True)}
    return {name: min(sizes) for name, sizes in limits.items() if sizes}


def _tables(indices: torch.fx.Node) -> list[int]:
    sizes = []
    for user in indices.users:
        name = operator_name(user)
        if name in ("embedding", "embedding_bag") and user.args[1] is indices:
            sizes.append(_size(user.args[0].meta["val"].shape[0]))
        elif name == "one_hot" and len(user.args) > 1 and isinstance(user.args[1], int):
            sizes.append(user.args[1])
        elif name in _REARRANGING and user.args[0] is indices:
            sizes += _tables(user)
    return [size for size in sizes if size > 0]


def has_float64(program: torch.export.ExportedProgram) -> bool:
    values = (node.meta.get("val") for node in program.graph.nodes)
    return any(getattr(value, "dtype", None) == torch.float64 for value in values)


def uses_batch_statistics(program: torch.export.ExportedProgram) -> bool:
    """Whether a batch normalization that has running statistics was saved in training mode."""
    return any(
        operator_name(node) == "batch_norm" and node.args[3] is not None and node.args[5] is True
        for node in program.graph.nodes
    )
