"""Gives our own translations to torch's TorchScript exporter, which calls them symbolics."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
import torch

from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.sources.torch import private
from mlflow_export.sources.torch.formulas import FORMULAS, division, resizing
from mlflow_export.sources.torch.formulas.terms import Term
from mlflow_export.sources.torch.pooling import adaptive_pool

Symbolic = Callable[..., Any]

_POOLS = [f"adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)]
_TENSORS = ("Term", "Term | None")
_SUFFIXES = {float: "f", str: "s"}


@contextlib.contextmanager
def own_translations() -> Iterator[None]:
    formulas = {name.partition(".")[0]: formula for name, formula in FORMULAS.items()}
    # A script keeps these as they were written.
    formulas |= {"__interpolate": resizing.interpolate, "floordiv": division.floor_divide}
    symbolics = {name: _symbolic(name, formula) for name, formula in formulas.items()}
    symbolics |= {name: _pool(name) for name in _POOLS}
    for name, symbolic in symbolics.items():
        torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, DEFAULT_OPSET)
    try:
        yield
    finally:
        for name in symbolics:
            torch.onnx.unregister_custom_op_symbolic(f"aten::{name}", DEFAULT_OPSET)


def _symbolic(name: str, formula: Callable[..., Term]) -> Symbolic:
    """Where a script does not tell a type or a rank, torch's own is used, and the check decides."""
    theirs, signature = (
        private.scripted_translation(name, DEFAULT_OPSET),
        inspect.signature(formula),
    )

    def symbolic(graph: Any, *values: Any) -> Any:
        op, kinds = _Nodes(graph), [p.annotation for p in signature.parameters.values()]
        try:
            arguments = [_term(op, values[0])]
            for value, kind in zip(values[1:], kinds[1:] + ["Any"] * len(values), strict=False):
                arguments.append(_argument(op, value, kind))
            return formula(*arguments).value
        except (NotImplementedError, TypeError):
            if theirs is None:
                raise
            return theirs(graph, *values)

    return symbolic


def _argument(op: _Nodes, value: Any, annotation: str) -> Any:
    node = value.node()
    if node.mustBeNone():
        return None
    if node.kind() == "prim::ListConstruct":
        return [_argument(op, item, annotation) for item in node.inputs()]
    if node.kind() == "onnx::Constant" and annotation not in _TENSORS:
        if node.kindOf("value") == "s":
            return node.s("value")
        if not (content := node.t("value")).ndim or not annotation.startswith(("Term", "Any")):
            return content.tolist()
    return _term(op, value)


def _term(op: _Nodes, value: Any) -> Term:
    """Only the rank is taken, since a size may be the traced one."""
    if (dtype := private.scripted_type(value)) is None:
        raise NotImplementedError("The type of an operator's input is not known.")
    shape = private.scripted_shape(value)
    return Term(op, value, ir.DataType(dtype), None if shape is None else [None] * len(shape))


def _pool(name: str) -> Symbolic:
    def symbolic(graph: Any, x: Any, output_size: Any) -> Any:
        axes, maximum = int(name[-2]), "max" in name
        wanted = private.scripted_integers(output_size)
        wanted = wanted * (axes // len(wanted))
        shape = private.scripted_shape(x) or [None] * (axes + 2)
        values = adaptive_pool(_Nodes(graph), x, shape[-axes:], wanted, len(shape), maximum)
        return (values, None) if maximum else values

    return symbolic


class _Nodes:
    """Makes this exporter's nodes by calls in onnxscript's style."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self._node, operator)

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> Any:
        if operator == "Constant":
            (content,) = attributes.values()
            content = content.numpy() if isinstance(content, ir.Tensor) else content
            return self._graph.op(operator, value_t=torch.tensor(content))
        typed = {f"{k}_{_SUFFIXES.get(type(v), 'i')}": v for k, v in attributes.items()}
        return self._graph.op(operator, *(self._or_absent(value) for value in inputs), **typed)

    def _or_absent(self, value: Any) -> Any:
        if value is None:
            (value := self._graph.op("prim::Constant")).setType(torch.OptionalType.ofTensor())
        return value
