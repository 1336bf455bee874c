"""What a graph shows of its values: which are constant, how large they get, what reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import openvino
from openvino import passes

from mlflow_export.targets.openvino.repairs.values import Value, dtype_of

Range = tuple[float, float]

# Their results hold elements of their first input, and nothing else.
MOVES = frozenset(
    [
        *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Broadcast", "Tile", "Identity"),
        *("Slice", "StridedSlice", "Split", "VariadicSplit"),
        *("Gather", "GatherElements", "GatherND"),
    ]
)
# An error in the last place, a NaN or an infinity passes through these much as it is.
ARITHMETIC = MOVES | {
    *("Add", "Subtract", "Multiply", "Divide", "Negative", "Abs", "Power", "Sqrt", "Convert"),
    *("Maximum", "Minimum", "Clamp", "Relu", "Select", "Concat", "ReduceMax", "ReduceMin"),
}
_ANY: Range = (-math.inf, math.inf)


class Facts:
    """Worked out before the graph is changed."""

    def __init__(self, model: Any) -> None:
        self._fixed: set[int] = set()
        self._fed: set[int] = set()
        self._whole: set[int] = set()
        self._ranges: dict[tuple[int, int], Range] = {}
        for node in model.get_ordered_ops():
            kind, own = node.get_type_name(), node.get_instance_id()
            sources = [value.get_node().get_instance_id() for value in node.input_values()]
            if kind != "Parameter" and self._fixed.issuperset(sources):
                self._fixed.add(own)
            if kind == "Parameter" or (kind != "ShapeOf" and self._fed.intersection(sources)):
                self._fed.add(own)
            if _passes_integers(node) and (
                kind == "Parameter"
                or self._whole.intersection(sources)
                or (own in self._fed and _truncates(node))
            ):
                self._whole.add(own)
            for output in node.outputs():
                if dtype_of(output).kind in "iub":
                    self._ranges[_key(output)] = self._find_range(node, output)

    def varies(self, node: Any) -> bool:
        """Whether it depends on the inputs, if only on their shapes."""
        return node.get_instance_id() not in self._fixed

    def is_fed(self, value: Value) -> bool:
        """Whether it depends on what the inputs hold."""
        return value.output.get_node().get_instance_id() in self._fed

    def from_integers(self, node: Any) -> bool:
        """Whether it is computed from an integer input or a cast float, in integers all the way."""
        return node.get_instance_id() in self._whole

    def inherit(self, new: Any, old: Any) -> None:
        """Note that the output `new` takes the place of `old`."""
        if self.is_fed(Value(old)):
            self._fed.add(new.get_node().get_instance_id())
        self._ranges[_key(new)] = self._ranges.get(_key(old), _ANY)

    def constant(self, value: Value) -> np.ndarray | None:
        node = value.output.get_node()
        if self.varies(node):
            return None
        if node.get_type_name() != "Constant":
            folded = openvino.Model([value.output], []).clone()
            passes.ConstantFolding().run_on_model(folded)
            node = folded.get_result().input_value(0).get_node()
        return np.array(node.data) if node.get_type_name() == "Constant" else None

    def range(self, value: Value) -> Range:
        """Bounds on an integer's true value. They are infinite where nothing is known."""
        return self._ranges.get(_key(value.output), _ANY)

    def magnitude(self, value: Value) -> float:
        return max(map(abs, self.range(value)))

    def _find_range(self, node: Any, output: Any) -> Range:
        dtype = dtype_of(output)
        if node.get_type_name() == "Constant":
            return (float(node.data.min()), float(node.data.max())) if node.data.size else (0, 0)
        given = [self._ranges.get(_key(value), _ANY) for value in node.input_values()]
        low, high = _range_of(node, given)
        if dtype.kind == "b":
            return 0, 1
        if dtype.itemsize < 4 and not np.iinfo(dtype).min <= low <= high <= np.iinfo(dtype).max:
            return np.iinfo(dtype).min, np.iinfo(dtype).max
        return low, high


def _passes_integers(node: Any) -> bool:
    has_integers = node.get_output_size() and dtype_of(node.output(0)).kind in "iu"
    return bool(has_integers) and node.get_type_name() != "ShapeOf"


def _truncates(node: Any) -> bool:
    return node.get_type_name() == "Convert" and dtype_of(node.input_value(0)).kind == "f"


def _key(output: Any) -> tuple[int, int]:
    return output.get_node().get_instance_id(), output.get_index()


def _range_of(node: Any, given: list[Range]) -> Range:
    kind = node.get_type_name()
    if kind in MOVES or kind in ("Convert", "ReduceMax", "ReduceMin"):
        return given[0]
    lows, highs = [low for low, _ in given], [high for _, high in given]
    match kind:
        case "Add":
            return sum(lows), sum(highs)
        case "Subtract":
            return lows[0] - highs[1], highs[0] - lows[1]
        case "Multiply":
            corners = [a * b if a and b else 0 for a in given[0] for b in given[1]]
            return min(corners), max(corners)
        case "Maximum":
            return max(lows), max(highs)
        case "Minimum":
            return min(lows), min(highs)
        case "Clamp":
            limits = node.get_attributes()
            low, high = (min(max(end, limits["min"]), limits["max"]) for end in given[0])
            return low, high
        case "Concat":
            return min(lows), max(highs)
        case "Select":
            return min(lows[1:]), max(highs[1:])
        case "FloorMod" if lows[1] > 0:
            return 0, highs[1] - 1
    return _ANY


def reaches(node: Any, is_reader: Callable[[Any], bool], through: Collection[str]) -> bool:
    """Whether an operator for which `is_reader` holds is reached by way of those in `through`."""
    waiting, seen = [node], set()
    while waiting:
        for output in waiting.pop().outputs():
            for reader in (port.get_node() for port in output.get_target_inputs()):
                if is_reader(reader):
                    return True
                if reader.get_type_name() in through and reader.get_instance_id() not in seen:
                    seen.add(reader.get_instance_id())
                    waiting.append(reader)
    return False
