"""Spells a sigmoid out where its far tail decides the answer."""

from __future__ import annotations

import onnx_ir as ir

# Operators after which a tiny value may still be tiny.
_PASSING = {
    *("Add", "Clip", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Max"),
    *("Mul", "Pow", "ReduceMax", "ReduceMean", "ReduceProd", "ReduceSum", "Reshape", "Slice"),
    *("Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}
_MOST_STEPS = 5


def keep_tails(model: ir.Model) -> None:
    """ONNX Runtime's Sigmoid is 0 below -18, and so its logarithm -inf where torch's is not."""
    for node in [node for node in model.graph.all_nodes() if node.op_type == "Sigmoid"]:
        x, y = node.inputs[0], node.outputs[0]
        is_swish = any(user.op_type == "Mul" and x in user.inputs for user in y.consumers())
        if is_swish or not _is_magnified(y, _MOST_STEPS):
            continue
        negated = ir.node("Neg", [x])
        power = ir.node("Exp", negated.outputs)
        one = ir.node("Constant", [], {"value": ir.tensor(1, y.dtype or ir.DataType.FLOAT)})
        total = ir.node("Add", [*power.outputs, *one.outputs])
        steps = [negated, power, one, total]
        for step in steps:
            step.outputs[0].name = f"{y.name}/{step.op_type}"
        node.prepend(steps)
        node.op_type = "Reciprocal"
        node.replace_input_with(0, total.outputs[0])


def _is_magnified(value: ir.Value, steps: int) -> bool:
    return any(
        (user.op_type, place) in (("Log", 0), ("Reciprocal", 0), ("Div", 1))
        or (steps > 0 and user.op_type in _PASSING and _is_magnified(user.outputs[0], steps - 1))
        for user, place in value.uses()
    )
