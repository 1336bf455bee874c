"""Writes one TIR function, statement by statement, with explicit loops and vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import ir, tirx

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.values import Value
from mlflow_export.compiler.memory import ALIGNMENT, aligned
from mlflow_export.compiler.views import Buffer, View

Index = Any
"""An int, or a TIR expression of the kernel's index type."""
Pointer = tuple[Buffer, int]

_LEAST_SHARED_WORK = 8192
"""In vector instructions. Handing work to another thread takes about as long."""


@dataclass(frozen=True, eq=False)
class Memory:
    tir: Any
    dtype: str
    itemsize: int


@dataclass(frozen=True, eq=False)
class Variable:
    """A value that changes; LLVM keeps it in a register."""

    tir: Any
    dtype: str
    lanes: int

    @property
    def value(self) -> Value:
        stored = Value(tirx.BufferLoad(self.tir, [0]), _stored_as(self.dtype), self.lanes)
        return values.cast(stored, self.dtype)


class Kernel:
    """`name(pointers..., scratch, first_task, end_task, missed)`.

    It sets `*missed` if it meets an index out of range.
    """

    def __init__(self, name: str, cpu: Cpu, pointers: Sequence[Pointer]) -> None:
        self.name = name
        self.cpu = cpu
        self.task_count = 1
        self.scratch_bytes = 0
        self.index_type = f"int{cpu.pointer_bits}"
        self._blocks: list[list[Any]] = [[]]
        self._parameters = [_pointer() for _ in pointers]
        self._scratch = _pointer()
        self._range = [tirx.Var(name, "int32") for name in ("first", "end")]
        self._memory = {
            pointer: self._declare(parameter, pointer[0].dtype, pointer[0].itemsize)
            for pointer, parameter in zip(pointers, self._parameters, strict=True)
        }
        self._misses: dict[int, Variable] = {}

    def finish(self, target: Any) -> Any:
        status = values.number(0, "int32")
        for lanes, misses in self._misses.items():
            for lane in range(lanes):
                status = values.binary("or", status, values.lanes_of(misses.value, lane))
        missed = _pointer()
        self.store(self._declare(missed, "int32"), 0, status)
        body = _sequence([*self._blocks[0], tirx.Return(tirx.IntImm("int32", 0))])
        parameters = [*self._parameters, self._scratch, *self._range, missed]
        attributes = {"global_symbol": self.name, "tirx.noalias": True, "target": target}
        return tirx.PrimFunc(parameters, body, ir.PrimType("int32")).with_attr(attributes)

    # Control flow. A loop is a generator that yields its counter once, or never if it is empty.

    def loop(self, end: Index, start: Index = 0) -> Iterator[Index]:
        count = end - start
        if isinstance(count, int) and count <= 1:
            yield from [start] * count
            return
        counter = tirx.Var("i", self.index_type)
        self._blocks.append([])
        yield counter
        body = _sequence(self._blocks.pop())
        self._add(
            tirx.For(counter, self.index(start), self.index(count), tirx.ForKind.SERIAL, body)
        )

    def loops(self, shape: Sequence[Index]) -> Iterator[list[Index]]:
        if not shape:
            yield []
            return
        for first in self.loop(shape[0]):
            for rest in self.loops(shape[1:]):
                yield [first, *rest]

    def pieces(self, total: int, size: int) -> Iterator[tuple[Index, int]]:
        """Loop over `total` in pieces of `size` and a remainder; yield each start and size."""
        for piece in self.loop(total // size):
            yield piece * size, size
        if total % size:
            yield total - total % size, total % size

    def piece(self, number: Index, total: int, size: int) -> Iterator[int]:
        """Branch on the size of one piece of `total`: all are `size` but perhaps the last."""
        whole, rest = divmod(total, size)
        if isinstance(number, int):
            yield size if number < whole else rest
        elif not (whole and rest):
            yield rest or size
        else:
            with self.when(number < whole):
                yield size
            with self.otherwise():
                yield rest

    def tasks(self, shape: Sequence[int], work: float) -> Iterator[list[Index]]:
        """The outermost loop, which threads share. `work` counts all its vector instructions."""
        count = math.prod(shape)
        if count == 1 or work < _LEAST_SHARED_WORK:
            yield from self.loops(shape)
            return
        self.task_count = count
        first, end = (self.as_index(Value(bound, "int32")) for bound in self._range)
        for task in self.loop(end, first):
            yield self.unravel(task, shape)

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self._add(tirx.IfThenElse(_condition(condition), body, None))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        branch = self._blocks[-1].pop()
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self._add(tirx.IfThenElse(branch.condition, branch.then_case, body))

    @contextmanager
    def repeat_while(self, condition: Value) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self._add(tirx.While(condition.tir, body))

    # Indices.

    def index(self, value: Index) -> Any:
        return tirx.IntImm(self.index_type, value) if isinstance(value, int) else value

    def as_index(self, value: Value) -> Index:
        return values.cast(value, self.index_type).tir

    def as_value(self, index: Index) -> Value:
        return Value(self.index(index), self.index_type)

    def named(self, index: Index) -> Index:
        return index if isinstance(index, int) else self.let(self.as_value(index)).tir

    def least(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.named(tirx.Min(self.index(a), self.index(b)))

    def most(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.named(tirx.Max(self.index(a), self.index(b)))

    def quotient(self, index: Index, divisor: int) -> Index:
        """Divide an index that is not negative."""
        if isinstance(index, int) or divisor == 1:
            return index // divisor
        unsigned = values.cast(self.as_value(index), "uint32")
        divided = values.binary("div", unsigned, values.number(divisor, "uint32"))
        return self.named(self.as_index(divided))

    def unravel(self, flat: Index, shape: Sequence[int]) -> list[Index]:
        digits: list[Index] = []
        for axis in reversed(range(len(shape))):
            rest = self.quotient(flat, shape[axis]) if math.prod(shape[:axis]) > 1 else 0
            digits.append(0 if shape[axis] == 1 else self.named(flat - rest * shape[axis]))
            flat = rest
        return digits[::-1]

    # Values and memory.

    def let(self, value: Value) -> Value:
        """Compute a value here, once. TIR's own Bind fails on comparisons of vectors."""
        return self.variable(value).value

    def variable(self, initial: Value) -> Variable:
        stored = values.vector_type(_stored_as(initial.dtype), initial.lanes)
        variable = Variable(self._allocate(stored, 1), initial.dtype, initial.lanes)
        self.assign(variable, initial)
        return variable

    def misses(self, lanes: int) -> Variable:
        """Return a vector of flags, any of which makes the kernel report an index out of range."""
        if lanes not in self._misses:
            self._blocks.append([])
            self._misses[lanes] = self.variable(values.number(0, "int32", lanes))
            declaration = self._blocks.pop()
            self._blocks[0][:0] = declaration
        return self._misses[lanes]

    def assign(self, variable: Variable, value: Value) -> None:
        stored = values.cast(values.spread(value, variable.lanes), _stored_as(value.dtype))
        self._add(tirx.BufferStore(variable.tir, stored.tir, [0]))

    def multiply_add(self, total: Variable, a: Value, b: Value) -> None:
        factors = [a, b, total.value]
        if total.dtype == "float16" and "fullfp16" not in self.cpu.extensions:
            # A twin rounds once, as the processor that it stands for does.
            factors = [values.cast(factor, "float32") for factor in factors]
        self.assign(total, values.cast(values.multiply_add(*factors), total.dtype))

    def memory(self, view: View) -> Memory:
        """Return the memory that starts at a view's first element."""
        return self._memory[view.buffer, view.offset]

    def stack(self, dtype: str, count: int) -> Memory:
        """Return a small array."""
        return Memory(self._allocate(dtype, count), dtype, np.dtype(dtype).itemsize)

    def scratch(self, dtype: str, count: int) -> Memory:
        """Return an array in the thread's own working memory."""
        start = tirx.handle_add_byte_offset(self._scratch, self.scratch_bytes)
        self.scratch_bytes += aligned(count * np.dtype(dtype).itemsize)
        return self._declare(start, dtype)

    def load(self, memory: Memory, at: Index, lanes: int = 1, stride: int = 1) -> Value:
        """Load a vector; with a stride of 0, one scalar stands for it."""
        lanes = lanes if stride else 1
        return self.gather(memory, self.places(at, lanes, stride))

    def gather(self, memory: Memory, places: Value) -> Value:
        dtype = _stored_as(memory.dtype, memory.itemsize)
        stored = Value(tirx.BufferLoad(memory.tir, [places.tir]), dtype, places.lanes)
        if dtype == "uint16" != memory.dtype:
            stored = self.let(stored)
            widens = self.cpu.triple.startswith("aarch64") or "f16c" in self.cpu.features
            half = values.reinterpret(stored, "float16") if widens else values.widened(stored)
            stored = values.cast(half, "float32")
        return self.let(values.cast(stored, memory.dtype))

    def store(self, memory: Memory, at: Index, value: Value, stride: int = 1) -> None:
        stored, places = (
            values.cast(value, _stored_as(memory.dtype)),
            self.places(at, value.lanes, stride),
        )
        self._add(tirx.BufferStore(memory.tir, stored.tir, [places.tir]))

    def places(self, at: Index, lanes: int, stride: int) -> Value:
        if lanes == 1:
            return self.as_value(at)
        start = self.index(at if stride == 1 else self.named(at))
        return Value(tirx.Ramp(start, self.index(stride), lanes), self.index_type, lanes)

    def prefetch(self, memory: Memory, at: Index) -> None:
        """Ask for a line in the second-level cache. The address need not exist."""
        address = tirx.address_of(tirx.BufferLoad(memory.tir, [self.index(at)]))
        read, second_level, data = (tirx.IntImm("int32", n) for n in (0, 2, 1))
        call = tirx.call_llvm_intrin("void", "llvm.prefetch", address, read, second_level, data)
        self._add(tirx.Evaluate(call))

    def _declare(self, start: Any, dtype: str, itemsize: int = 0) -> Memory:
        stored = _stored_as(dtype, itemsize)
        # Callers' buffers have only their type's alignment, and a view can start anywhere.
        alignment = np.dtype(stored).itemsize
        buffer = tirx.decl_buffer((2**31 - 1,), stored, "m", data_alignment=alignment, layout=None)
        self._add(tirx.DeclBuffer(buffer, data=start))
        return Memory(buffer, dtype, alignment)

    def _allocate(self, dtype: str, count: int) -> Any:
        buffer = tirx.decl_buffer(
            (count,), dtype, "t", scope="local", data_alignment=ALIGNMENT, layout=None
        )
        self._add(tirx.AllocBuffer(buffer))
        return buffer

    def _add(self, statement: Any) -> None:
        self._blocks[-1].append(statement)


def offset(index: Sequence[Index], strides: Sequence[int]) -> Index:
    """Return the place of an index; `strides` may go on to axes that stay at 0."""
    terms = [i * stride for i, stride in zip(index, strides, strict=False) if stride]
    known = sum(term for term in terms if isinstance(term, int))
    return sum((term for term in terms if not isinstance(term, int)), start=0) + known


def _stored_as(dtype: str, itemsize: int = 0) -> str:
    """TVM loads a stored boolean as a byte, and goes on to use it as a bit."""
    if 0 < itemsize < np.dtype(dtype).itemsize:
        return "uint16"  # The bits of a float16.
    return "uint8" if dtype == "bool" else dtype


def _pointer() -> Any:
    return tirx.Var("p", ir.PointerType(ir.PrimType("void")))


def _condition(condition: Any) -> Any:
    if isinstance(condition, bool):
        return tirx.IntImm("bool", condition)
    return condition.tir if isinstance(condition, Value) else condition


def _sequence(statements: list[Any]) -> Any:
    if len(statements) > 1:
        return tirx.SeqStmt(statements)
    return statements[0] if statements else tirx.Evaluate(0)
