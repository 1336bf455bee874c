"""The schedule for elementwise work, copies, gathers, reductions and normalizations.

One axis is vectorized: the one along which most operands are contiguous. Each reduction is a pass
over the reduced axes, and a last pass stores the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mlflow_export.compiler.expressions import Expr, extreme
from mlflow_export.compiler.kernels import functions, values
from mlflow_export.compiler.kernels.builder import Index, Kernel, Memory, offset
from mlflow_export.compiler.kernels.evaluator import Evaluator
from mlflow_export.compiler.kernels.values import Value
from mlflow_export.compiler.operations import Loops

_TASK_WORK = 1024
"""In vector instructions: enough to hide the arithmetic that finds a task's indices."""
_LONGEST_FLOAT32_SUM = 2048
"""Longer sums are kept in float64, or their rounding errors would show."""
_MOST_KEPT = 1 << 18


def emit(kernel: Kernel, loops: Loops) -> None:
    _Schedule(kernel, loops).emit()


def _vector_axis(loops: Loops, lanes: int) -> int | None:
    arithmetic = functions.weight(loops.expr)
    takes = [node for node in loops.expr.nodes() if node.op == "take"]
    spans = any(loops.out.strides[loops.kept :])
    inner = math.prod(loops.out.shape[loops.kept :])

    def cost(axis: int) -> float:
        size = loops.out.shape[axis]
        used = size / math.ceil(size / lanes)
        scattered: float = sum(view.strides[axis] not in (0, 1) for view in loops.operands()) + sum(
            any(e.view is not None and e.view.strides[axis] for e in node.args[0].nodes())
            for node in takes
        )
        scattered += (loops.out.strides[axis] not in (0, 1)) / (1 if spans else inner)
        gathering = 12 / inner if axis >= loops.kept else 0
        return (arithmetic + 1) / used + 1.5 * scattered + gathering

    return min(reversed(range(loops.out.rank)), key=cost, default=None)


def _may_compare_subnormals(node: Expr) -> bool:
    """A tree's `x < 0` arrives as `x <= -1e-45`, which must not become `x <= 0`."""
    if node.op not in ("less", "less_equal", "equal") or node.args[0].dtype != "float32":
        return False
    constants = [abs(arg.value) for arg in node.args if arg.op == "const"]
    if node.op == "equal":  # `x == x` only asks for NaN.
        is_itself = node.args[0] is node.args[1]
        return not is_itself and all(value < np.finfo(np.float32).tiny for value in constants)
    return all(0 < value < np.finfo(np.float32).tiny for value in constants)


def _is_contiguous(loops: Loops) -> bool:
    return all(view.strides[-1:] in ((0,), (1,)) for view in (loops.out, *loops.operands()))


class _Schedule:
    def __init__(self, kernel: Kernel, loops: Loops) -> None:
        self.kernel, self.loops, self.shape = kernel, loops, loops.out.shape
        nodes = loops.expr.nodes()
        floats = [node.dtype for node in nodes if node.is_float and node.dtype != "float16"]
        cpu = replace(kernel.cpu, vector_bits=loops.vector_bits or kernel.cpu.vector_bits)
        self.lanes = min(cpu.lanes(dtype) for dtype in floats or ["int32"])
        if all(node.dtype in ("int8", "uint8") for node in nodes) and _is_contiguous(loops):
            self.lanes = kernel.cpu.lanes("uint8")
        if kernel.cpu.flushes_subnormals and any(map(_may_compare_subnormals, nodes)):
            self.lanes = 1
        self.axis = _vector_axis(loops, self.lanes)
        self.along_reduced = self.axis is not None and self.axis >= loops.kept
        self.steps = [
            math.ceil(size / self.lanes) if axis == self.axis else size
            for axis, size in enumerate(self.shape)
        ]
        self.inner = self.shape[loops.kept :]
        self.kept: dict[Expr, Memory] = {}
        if (count := math.prod(self.steps[loops.kept :]) * self.lanes) <= _MOST_KEPT:
            self.kept = {e: kernel.scratch(e.dtype, count) for e in nodes if e.op == "keep"}

    def emit(self) -> None:
        for steps in self._outer_loops():
            if self.axis is None or self.along_reduced:
                self._body(steps, 1)
                continue
            for lanes in self.kernel.piece(steps[self.axis], self.shape[self.axis], self.lanes):
                index = [i * self.lanes if n == self.axis else i for n, i in enumerate(steps)]
                self._body(index, lanes)

    def _outer_loops(self) -> Iterator[list[Index]]:
        """Threads share the first axes, and a chunk of the one after them."""
        kernel, steps = self.kernel, self.steps[: self.loops.kept]
        each = functions.weight(self.loops.expr) + 1
        work = each * math.prod(self.steps[self.loops.kept :])
        split = len(steps)
        while split and work * steps[split - 1] <= _TASK_WORK:
            split -= 1
            work *= steps[split]
        if not split:
            yield from kernel.loops(steps)
            return
        *shared, length = steps[:split]
        chunk = math.ceil(_TASK_WORK / work)
        total = each * math.prod(self.steps)
        for *outer, number in kernel.tasks([*shared, math.ceil(length / chunk)], total):
            start = number * chunk
            for step in kernel.loop(
                kernel.least(chunk, length - start) if length % chunk else chunk
            ):
                for inner in kernel.loops(steps[split:]):
                    yield [*outer, start + step, *inner]

    def _body(self, index: list[Index], lanes: int) -> None:
        loops = self.loops
        known: dict[Expr, Value] = {}
        stored: set[Expr] = set()
        for node in loops.expr.nodes():
            if node.op == "reduce":
                known[node] = self._reduce(node, index, lanes, known, stored)
        if not any(loops.out.strides[loops.kept :]):
            axis = None if self.along_reduced else self.axis
            Evaluator(self.kernel, index, axis, lanes, known).store(loops.out, loops.expr)
            return
        for _, evaluator in self._pass(index, lanes, known, stored, unrolled=1):
            evaluator.store(loops.out, loops.expr)

    def _reduce(
        self,
        node: Expr,
        index: list[Index],
        lanes: int,
        known: dict[Expr, Value],
        stored: set[Expr],
    ) -> Value:
        kernel, op, (term,) = self.kernel, node.value, node.args
        # Several sums hide the latency of adding to one.
        unrolled = 4 if functions.weight(term) < 20 and self.steps[-1] >= 8 else 1
        length = math.prod(self.steps[self.loops.kept :]) // unrolled
        long = (op, node.dtype) == ("add", "float32") and length > _LONGEST_FLOAT32_SUM
        dtype = "float64" if long else node.dtype
        widths = [lanes]
        if self.axis is not None and self.along_reduced:
            size = self.shape[self.axis]
            widths = [n for n in (self.lanes * (size >= self.lanes), size % self.lanes) if n]
        totals = {
            (copy, width): kernel.variable(values.number(extreme(op, dtype), dtype, width))
            for width in widths
            for copy in range(unrolled)
        }
        used = set()
        for copy, evaluator in self._pass(index, lanes, known, stored, unrolled):
            used.add((copy, evaluator.lanes))
            total, value = totals[copy, evaluator.lanes], values.cast(evaluator(term), dtype)
            kernel.assign(total, values.combine(op, total.value, value))
        parts = []
        for width in widths:
            part = self._fold(op, [totals[key].value for key in sorted(used) if key[1] == width])
            parts.append(self._across_lanes(op, part) if self.along_reduced else part)
        return kernel.let(values.cast(self._fold(op, parts), node.dtype))

    def _fold(self, op: str, parts: Sequence[Value]) -> Value:
        total = parts[0]
        for part in parts[1:]:
            total = self.kernel.let(values.combine(op, total, part))
        return total

    def _across_lanes(self, op: str, vector: Value) -> Value:
        odd = []
        while vector.lanes > 1:
            half = vector.lanes // 2
            odd += [values.lanes_of(vector, 2 * half)] * (vector.lanes % 2)
            vector = self._fold(op, [values.lanes_of(vector, at, half) for at in (0, half)])
        return self._fold(op, [vector, *odd])

    def _pass(
        self,
        index: list[Index],
        lanes: int,
        known: dict[Expr, Value],
        stored: set[Expr],
        unrolled: int,
    ) -> Iterator[tuple[int, Evaluator]]:
        """Walk the reduced axes; yield an evaluator for each copy of the loop's body."""
        kernel, fresh = self.kernel, set()
        axis = self.axis if self.along_reduced else None
        for copy, inner, width in self._walk(self.loops.kept, lanes, unrolled):
            at = offset(inner, self._kept_strides(axis))
            loaded = {node: kernel.load(self.kept[node], at, width) for node in stored}
            evaluator = Evaluator(kernel, index + inner, self.axis, width, known | loaded)
            yield copy, evaluator
            for node in self.kept:
                if node in evaluator.known and node not in stored:
                    kernel.store(self.kept[node], at, values.spread(evaluator(node), width))
                    fresh.add(node)
        stored |= fresh

    def _kept_strides(self, vector_axis: int | None) -> list[int]:
        axes = range(self.loops.kept, len(self.shape))
        return [
            math.prod(self.steps[axis + 1 :]) * (1 if axis == vector_axis else self.lanes)
            for axis in axes
        ]

    def _walk(self, axis: int, lanes: int, unrolled: int) -> Iterator[tuple[int, list[Index], int]]:
        step = self.lanes if axis == self.axis else 1
        last = axis == len(self.shape) - 1
        for start, size in self.kernel.pieces(self.shape[axis], step * (unrolled if last else 1)):
            for copy, at in enumerate(range(0, size, step)):
                width = min(step, size - at) if axis == self.axis else lanes
                if last:
                    yield copy, [start + at], width
                    continue
                for inner_copy, inner, inner_width in self._walk(axis + 1, width, unrolled):
                    yield inner_copy, [start + at, *inner], inner_width
