"""Operations in which each element depends on those before it. They are not vectorized."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.builder import Index, Kernel, offset
from mlflow_export.compiler.kernels.values import Value, binary, number
from mlflow_export.compiler.operations import RunningSum, Scatter, TopK
from mlflow_export.compiler.views import View


def emit_running_sum(kernel: Kernel, operation: RunningSum) -> None:
    x, out = operation.x, operation.out
    for row in kernel.tasks(x.shape[:-1], 4 * x.size):
        total = kernel.variable(number(0, x.dtype))
        for n in kernel.loop(x.shape[-1]):
            before = kernel.let(total.value)
            term = kernel.load(kernel.memory(x), offset([*row, n], x.strides))
            kernel.assign(total, values.wrapping("add", before, term))
            value = before if operation.exclusive else total.value
            kernel.store(kernel.memory(out), offset([*row, n], out.strides), value)


def _wanted_places(
    kernel: Kernel, shape: Sequence[int], wanted: View | None
) -> Iterator[list[Index]]:
    """A flag that holds for a whole row is read once, and so skips the row."""
    if wanted is None:
        yield from kernel.loops(shape)
        return
    deciding = max((axis + 1 for axis, stride in enumerate(wanted.strides) if stride), default=0)
    for outer in kernel.loops(shape[:deciding]):
        with kernel.when(kernel.load(kernel.memory(wanted), offset(outer, wanted.strides))):
            for inner in kernel.loops(shape[deciding:]):
                yield [*outer, *inner]


def emit_scatter(kernel: Kernel, operation: Scatter) -> None:
    out, memory = operation.out, kernel.memory(operation.out)
    for index in _wanted_places(kernel, out.shape, operation.wanted):
        moved, value = (
            kernel.load(kernel.memory(view), offset(index, view.strides))
            for view in (operation.offsets, operation.updates)
        )
        at = kernel.named(kernel.as_index(moved) + offset(index, out.strides))
        if operation.combine is not None:
            value = values.combine(operation.combine, kernel.load(memory, at), value)
        kernel.store(memory, at, value)


def emit_top_k(kernel: Kernel, operation: TopK) -> None:
    """Insertion into a sorted list. Of equal values the earlier wins, and NaN is the largest."""
    x, count = operation.x, operation.out.shape[-1]
    # Place 0 is spare, so that the search can look before the first entry.
    best, where = (kernel.scratch(dtype, count + 2) for dtype in (x.dtype, kernel.index_type))

    def beats(value: Value, other: Value) -> Value:
        high, low = (value, other) if operation.largest else (other, value)
        return binary(
            "and", values.invert(binary("less_equal", high, low)), binary("equal", low, low)
        )

    for row in kernel.tasks(x.shape[:-1], 8 * x.size):
        kernel.store(best, 0, number(0, x.dtype))
        for n in kernel.loop(x.shape[-1]):
            value = kernel.load(kernel.memory(x), offset([*row, n], x.strides))
            place = kernel.variable(kernel.as_value(kernel.least(n, count)))
            rival = kernel.variable(kernel.load(best, place.value.tir))
            room = binary("less", kernel.as_value(0), place.value)
            with kernel.repeat_while(binary("and", room, beats(value, rival.value))):
                at = kernel.named(place.value.tir)
                kernel.store(best, at + 1, rival.value)
                kernel.store(where, at + 1, kernel.load(where, at))
                kernel.assign(place, kernel.as_value(at - 1))
                kernel.assign(rival, kernel.load(best, at - 1))
            kernel.store(best, place.value.tir + 1, value)
            kernel.store(where, place.value.tir + 1, kernel.as_value(n))
        for n in kernel.loop(count):
            for view, found in ((operation.out, best), (operation.positions, where)):
                value = values.cast(kernel.load(found, n + 1), view.dtype)
                kernel.store(kernel.memory(view), offset([*row, n], view.strides), value)
