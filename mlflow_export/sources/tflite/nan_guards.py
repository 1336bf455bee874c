"""Finds out whether a TFLite file replaces NaN and infinity before a kernel could drop them."""

from __future__ import annotations

from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel

_SELECTS = {"SELECT", "SELECT_V2"}
# What these make of NaN and infinity is specified, unless an activation is fused with them.
_EXACT = {
    *_SELECTS,
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "SHAPE"),
    *("ADD", "SUB", "MUL", "DIV", "NEG", "ABS", "SQUARE", "ZEROS_LIKE"),
    *("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "TRANSPOSE", "BROADCAST_TO", "TILE", "GATHER"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "CONCATENATION", "PACK", "UNPACK"),
}


def first_operands(model: LiteModel) -> list[int] | None:
    """The floats with which the inputs first reach another kernel. None if nothing is replaced."""
    reached, operands, selects = set(model.graph.inputs), set(), False
    for operator in model.graph.operators:
        if not (own := reached.intersection(operator.inputs)):
            continue
        is_fused = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
        if model.kind(operator) in _EXACT and not is_fused:
            reached.update(operator.outputs)
            selects |= model.kind(operator) in _SELECTS
        else:
            operands |= own
    floats = [int(index) for index in operands if model.dtype(index).startswith("float")]
    return floats if selects else None
