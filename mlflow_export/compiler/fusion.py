"""Joins operations, so that the tensors between them are never stored.

An operation is joined to the one that reads its result when nothing else reads it, and the reader
visits each element exactly once, in any order. Transposes and reshapes are views, so they do not
stand in the way.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlflow_export.compiler.expressions import Expr
from mlflow_export.compiler.operations import (
    Formula,
    IntegerProduct,
    Loops,
    Operation,
    Producer,
    Requirement,
    spanned,
)
from mlflow_export.compiler.views import Buffer, View

_LARGEST_FORMULA = 256
_LARGEST_EPILOGUE = 64

Rule = Callable[[Operation, Loops], bool]


def fuse(operations: Sequence[Operation]) -> list[Operation]:
    """Return equivalent operations, without those whose results are not used."""
    fused = [_simplified(operation) for operation in _needed(operations)]
    for rule in (_elementwise_chain, _epilogue, _prologue):
        fused = _join_all(fused, rule)
    if any(isinstance(operation, IntegerProduct) for operation in fused):
        fused = [_in_fixed_order(operation) for operation in fused]
    return fused


def _in_fixed_order(operation: Operation) -> Operation:
    """The last bit of a float sum can decide a code, and later layers make much of that."""
    if not isinstance(operation, Loops):
        return operation
    sums = (node for node in operation.expr.nodes() if (node.op, node.value) == ("reduce", "add"))
    return replace(operation, vector_bits=512) if any(own.is_float for own in sums) else operation


def _elementwise_chain(writer: Operation, reader: Loops) -> bool:
    return (
        isinstance(writer, Loops)
        and not (writer.reduced or reader.reduced)
        and _size(writer) + _size(reader) <= _LARGEST_FORMULA
    )


def _epilogue(writer: Operation, reader: Loops) -> bool:
    heavy = isinstance(writer, Producer) or (isinstance(writer, Loops) and writer.reduced > 0)
    return heavy and not reader.reduced and _size(reader) <= _LARGEST_EPILOGUE


def _prologue(writer: Operation, reader: Loops) -> bool:
    if not isinstance(writer, Loops) or writer.reduced or not reader.reduced:
        return False
    passes = sum(node.op == "reduce" for node in reader.expr.nodes())
    return _size(writer) <= (_LARGEST_FORMULA if passes == 1 else 12)


def _size(formula: Formula) -> int:
    return len(formula.expr.nodes())


def _simplified(operation: Operation) -> Operation:
    return operation.simplified() if isinstance(operation, Loops | Producer) else operation


def _needed(operations: Sequence[Operation]) -> list[Operation]:
    live: set[Buffer] = set()
    kept = []
    for operation in reversed(operations):
        is_read = any(v.buffer in live or v.buffer.place == "output" for v in operation.writes())
        if is_read or isinstance(operation, Requirement):
            kept.append(operation)
            live.update(view.buffer for view in operation.reads())
    return kept[::-1]


def _join_all(operations: Sequence[Operation], rule: Rule) -> list[Operation]:
    """Work backwards, so that both arms of a fork are in the reader when the fork is reached."""
    slots = dict(enumerate(operations))
    readers: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, set[int]] = defaultdict(set)
    for slot, operation in slots.items():
        for view in operation.reads():
            readers[view.buffer].add(slot)
        for view in operation.writes():
            writers[view.buffer].add(slot)

    def join_one(slot: int) -> bool:
        reader = slots.get(slot)
        if not isinstance(reader, Loops):
            return False
        private = {
            source
            for view in reader.operands()
            if readers[view.buffer] == {slot} and len(writers[view.buffer]) == 1
            for source in writers[view.buffer]
        }
        for source in sorted(private, reverse=True):
            writer = slots[source]
            if not isinstance(writer, Formula) or not rule(writer, reader):
                continue
            if (joined := _join(writer, reader)) is not None:
                slots[slot] = _simplified(joined)
                for view in slots.pop(source).reads():
                    readers[view.buffer].discard(source)
                    readers[view.buffer].add(slot)
                return True
        return False

    for slot in reversed(range(len(operations))):
        while join_one(slot):
            pass
    return list(slots.values())


@dataclass(frozen=True)
class _Axis:
    """An axis of the joined operation, as an (axis, step) of the writer and of the reader."""

    size: int
    writer: tuple[int, int]
    reader: tuple[int, int] | None


def _join(writer: Formula, reader: Loops) -> Formula | None:
    buffer = writer.out.buffer
    uses = [e for e in reader.expr.nodes() if e.view is not None and e.view.buffer is buffer]
    read = uses[0].view
    if read is None or any(use.op != "load" or use.view != read for use in uses):
        return None
    if not (writer.out.covers_buffer and read.covers_buffer and spanned(read) == read.size):
        return None
    if (axes := _common_axes(writer.out, read)) is None:
        return None
    axes.sort(key=lambda axis: (axis.writer[0], -axis.writer[1]))
    if isinstance(writer, Producer):
        if sum(axis.writer[0] == writer.out.rank - 1 for axis in axes) > 1:
            return None
        reduced = 0
    elif isinstance(writer, Loops) and writer.reduced:
        reduced = sum(axis.writer[0] >= writer.kept for axis in axes)
    else:
        inner = [axis for axis in axes if axis.reader and axis.reader[0] >= reader.kept]
        axes = [axis for axis in axes if axis not in inner] + inner
        if reader.reduced and not inner:
            return None
        reduced = len(inner)

    def mover(parts: Sequence[tuple[int, int] | None]) -> Callable[[View], View]:
        return lambda view: view.restrided(
            [axis.size for axis in axes],
            [view.strides[part[0]] * part[1] if part else 0 for part in parts],
        )

    value = writer.expr.with_views(mover([axis.writer for axis in axes]))
    moved = reader.with_views(mover([axis.reader for axis in axes]))
    loads: dict[View, Expr] = {}

    def inline(node: Expr) -> Expr:
        return value if node.view is not None and node.view.buffer is buffer else node

    def share(node: Expr) -> Expr:
        return loads.setdefault(node.view, node) if node.op == "load" and node.view else node

    expr = moved.expr.rewrite(inline).rewrite(share)
    if isinstance(writer, Producer):
        return replace(writer, out=moved.out, expr=expr)
    return Loops(moved.out, expr, reduced)


def _common_axes(written: View, read: View) -> list[_Axis] | None:
    """Split two ways of walking a whole buffer into axes that both are made of."""
    edges = sorted({*written.strides, *read.strides, written.buffer.size} - {0})

    def part(view: View, edge: int) -> tuple[int, int]:
        stride = max(stride for stride in view.strides if stride <= edge)
        return view.strides.index(stride), edge // stride

    axes = []
    for edge, following in itertools.pairwise(edges):
        if following % edge:
            return None
        axes.append(_Axis(following // edge, part(written, edge), part(read, edge)))
    for axis, (size, stride) in enumerate(zip(written.shape, written.strides, strict=True)):
        if stride == 0:
            axes.append(_Axis(size, (axis, 1), None))
    return axes
