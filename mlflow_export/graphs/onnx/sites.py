"""The places in a graph at which a value is divided by, compared, rounded, indexed with or the
like: where a translation can be right nearly everywhere, and wrong at one value."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import constant_of
from mlflow_export.graphs.onnx.interface import fed_by_inputs
from mlflow_export.graphs.onnx.splits import is_stable
from mlflow_export.runtime.runner import Tensors

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_HALVES = (0.5, -0.5, 2.5, -1.5, 1.0, -2.0, 3.0)
_TAILS = (-18.0, 18.0, -95.0, 95.0)
_TARGETS = {
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal", "Pow", "Sign"), (0.0,)),
    **dict.fromkeys(("Floor", "Ceil", "Round"), _HALVES),
    **dict.fromkeys(("Exp", "Sigmoid", "Softplus", "Softmax", "LogSoftmax", "Mish"), _TAILS),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Acosh"), (1.0, -1.0)),
}
# Whether these pass a NaN on, or drop it, is up to the kernel.
MAY_DROP_NAN = (
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Max", "Min", "MaxPool", "Sign"),
    *("GlobalMaxPool", "ReduceMax", "ReduceMin", "HardSigmoid", "HardSwish", "QuantizeLinear"),
    *("Tanh", "Sigmoid", "LSTM", "GRU", "RNN", "Loop", "Scan"),
)
_CHOOSING = ("ArgMax", "ArgMin", "TopK")


@dataclass(frozen=True)
class Site:
    node: ir.Node
    operand: ir.Value
    targets: tuple[float, ...]
    against: ir.Value | None = None
    """What `operand` is compared with; the targets are then for their difference."""

    @property
    def values(self) -> list[ir.Value]:
        """Those that a run of the graph must give for `reading`."""
        named = (self.operand, self.against)
        return [v for v in named if v is not None and constant_of(v) is None]

    @property
    def is_step(self) -> bool:
        """Whether the result jumps at the targets, and is finite on both sides of them."""
        return self.node.op_type in (*_COMPARISONS, "Floor", "Ceil", "Round", "Cast")

    def reading(self, found: Tensors) -> np.ndarray | None:
        parts = [
            np.zeros(()) if value is None else found.get(value.name or "", constant_of(value))
            for value in (self.operand, self.against)
        ]
        if parts[0] is None or parts[1] is None or parts[0].dtype.kind not in "fiu":
            return None
        with np.errstate(invalid="ignore"):
            return np.ravel(parts[0].astype(np.float64) - parts[1])


def find_sites(graph: ir.Graph) -> list[Site]:
    fed = fed_by_inputs(graph)
    sites = (site for node in graph if node.domain == "" for site in _sites_of(node))
    return [site for site in sites if site.operand in fed or site.against in fed]


def _sites_of(node: ir.Node) -> Iterator[Site]:
    first, second, third = [*node.inputs, None, None, None][:3]
    if first is None:
        return
    if node.op_type in _TARGETS:
        yield Site(node, first, _TARGETS[node.op_type])
    elif _is_truncation(node):
        yield Site(node, first, _HALVES)
    elif node.op_type in (*_COMPARISONS, "Clip"):
        yield from (Site(node, first, (0.0,), own) for own in (second, third) if own is not None)
    elif second is not None and node.op_type in ("Div", "Mod"):
        yield Site(node, second, (0.0,))
        whole = first.dtype is not None and first.dtype.is_integer()
        if (whole or node.op_type == "Mod") and (divisor := constant_of(second)) is not None:
            step = float(divisor.flat[0])
            yield Site(node, first, (step, -step, 3 * step, -2.5 * step))
    elif second is not None and node.op_type in ("Gather", "GatherElements"):
        size = first.shape[node.attributes.get_int("axis", 0) or 0] if first.shape else None
        yield Site(node, second, (0.0, float(size)) if isinstance(size, int) else (0.0,))


def _is_truncation(node: ir.Node) -> bool:
    if node.op_type != "Cast" or not ir.DataType(node.attributes["to"].value).is_integer():
        return False
    return (own := node.inputs[0]) is not None and (not own.dtype or own.dtype.is_floating_point())


def open_ended(graph: ir.Graph, drop_nan: Collection[str]) -> list[tuple[ir.Node, ir.Value]]:
    """The nodes whose result is not specified for some values of an operand, with that operand."""
    fed = fed_by_inputs(graph)
    found = []
    for node in graph:
        operands: Sequence[ir.Value | None] = ()
        if node.op_type in drop_nan:
            operands = node.inputs
        elif node.op_type in (*_CHOOSING, "Log") or _is_truncation(node):
            operands = node.inputs[:1]
        found += [(node, value) for value in operands if value is not None and value in fed]
    return found


def is_unspecified(node: ir.Node, operand: np.ndarray, drop_nan: Collection[str]) -> bool:
    """Whether NaN reaches the node, or a number that it may not pass on as it is."""
    if operand.dtype.kind != "f":
        return False
    if node.op_type == "Log":  # some runtimes take a denormal number for zero
        denormal = (operand > 0) & (operand < np.finfo(operand.dtype).tiny)
        return bool(denormal.any() or ("Log" in drop_nan and np.isnan(operand).any()))
    if node.op_type in ("MaxPool", "GlobalMaxPool"):  # some start from the lowest finite number
        return not (operand > -np.inf).all()
    if node.op_type != "Cast":
        return bool(np.isnan(operand).any())
    limits = np.iinfo(ir.DataType(node.attributes["to"].value).numpy())
    wide = operand.astype(np.float64)
    return not ((wide > limits.min - 1.0) & (wide < limits.max + 1.0)).all()


def has_tie(node: ir.Node, operand: np.ndarray, first_infinity_counts: bool = False) -> bool:
    """Whether the indices that the node gives hang on the order of values that are equal."""
    if node.op_type not in _CHOOSING or not operand.size or is_stable(node):
        return False
    if node.op_type != "TopK" and operand.dtype.kind != "f":
        return (
            False  # equal whole numbers are equal everywhere, and every framework takes the first
        )
    count, largest = 1, node.op_type == "ArgMax"
    axis = node.attributes.get_int("axis", -1 if node.op_type == "TopK" else 0)
    if node.op_type == "TopK":
        if not node.outputs[1].uses() and not node.outputs[1].is_graph_output():
            return False
        given = constant_of(node.inputs[1]) if len(node.inputs) > 1 else None
        count = operand.size if given is None else int(given.flat[0])
        largest = bool(node.attributes.get_int("largest", 1))
    ranked = np.sort(np.moveaxis(operand.astype(np.float64), axis or 0, -1))
    best = (ranked[..., ::-1] if largest else ranked)[..., : count + 1]
    ties = np.isclose(best[..., 1:], best[..., :-1], rtol=2e-6, atol=0)
    if first_infinity_counts and node.op_type != "TopK":
        ties &= best[..., 1:] != (np.inf if largest else -np.inf)
    return bool(ties.any())
