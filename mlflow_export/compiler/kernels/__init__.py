"""Turns each operation into a TIR function, and has TVM compile them into object files."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import tvm

from mlflow_export.compiler import operations as kinds
from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.expressions import Expr
from mlflow_export.compiler.kernels import integer_window, loops, product, serial, window, winograd
from mlflow_export.compiler.kernels.builder import Kernel, Pointer
from mlflow_export.compiler.operations import Operation
from mlflow_export.compiler.program import Step
from mlflow_export.compiler.views import View

_InC = kinds.Forest | kinds.Selection
_SCHEDULES: dict[type[Operation], Callable[[Kernel, Any], None]] = {
    kinds.IntegerProduct: product.emit,
    kinds.IntegerWindow: integer_window.emit,
    kinds.Loops: loops.emit,
    kinds.Product: product.emit,
    kinds.RunningSum: serial.emit_running_sum,
    kinds.Scatter: serial.emit_scatter,
    kinds.TopK: serial.emit_top_k,
    kinds.Window: window.emit,
    kinds.Winograd: winograd.emit,
    kinds.WinogradInput: winograd.emit_input,
}

# The loops arrive unrolled and vectorized as they should be. LLVM's own attempts add compile
# time and spills, and would move exact comparisons to 32-bit NEON.
_LLVM_OPTIONS = [
    "-unroll-threshold-aggressive:uint=0",
    "-unroll-threshold-default:uint=0",
    "-vectorize-loops:bool=0",
    "-interleave-loops:bool=0",
    # A function that is known not to throw gets no unwind table, and TVM cannot ask for one.
    "-disable-nounwind-inference:bool=1",
]


def fingerprint(operations: Sequence[Operation], cpu: Cpu) -> Hashable:
    """Return what is equal for two processors if the second's extensions change no kernel."""
    return cpu.model, *(_signature(own)[0] for own in operations if not isinstance(own, _InC))


class Kernels:
    """A library's kernels: one for all operations that differ only in their data."""

    def __init__(self) -> None:
        self._by_signature: dict[Hashable, list[Kernel]] = {}
        self._by_cpu: dict[Cpu, list[Kernel]] = {}

    def steps(self, operations: Sequence[Operation], cpu: Cpu) -> tuple[Step, ...]:
        """Return the calls. A kernel that an earlier, plainer `cpu` has is used again."""
        return tuple(
            _step_in_c(own) if isinstance(own, _InC) else self._step(own, cpu) for own in operations
        )

    def write(self, directory: Path) -> tuple[Path, ...]:
        """Write an object file for each processor that has kernels of its own, in their order."""
        paths: list[Path] = []
        for cpu, kernels in self._by_cpu.items():
            target = tvm.target.Target(cpu.tvm_target() | {"cl-opt": _LLVM_OPTIONS})
            module = tvm.IRModule({kernel.name: kernel.finish(target) for kernel in kernels})
            paths.append(directory / f"kernels{len(paths) or ''}.o")
            # None of TVM's lowering passes is needed, and one is harmful: LowerIntrin fuses every
            # a * b + c, which rounds otherwise than the source and can flip a tree's branch.
            tvm.target.codegen.build_module(module, target).write_to_file(str(paths[-1]))
        return tuple(paths)

    def _step(self, operation: Operation, cpu: Cpu) -> Step:
        signature, pointers = _signature(operation)
        base = replace(cpu, extensions=(), computes_in_half=False)
        alike = self._by_signature.setdefault((base, signature), [])
        kernel = next((k for k in alike if set(k.cpu.extensions) <= set(cpu.extensions)), None)
        if kernel is None:
            kernel = Kernel(f"mlx_kernel_{sum(map(len, self._by_cpu.values()))}", cpu, pointers)
            _SCHEDULES[type(operation)](kernel, operation)
            alike.append(kernel)
            self._by_cpu.setdefault(cpu, []).append(kernel)
        return Step(
            kernel.name,
            pointers,
            kernel.task_count,
            kernel.scratch_bytes,
            operation.label,
            operation.flops,
        )


def _step_in_c(own: _InC) -> Step:
    if isinstance(own, kinds.Forest):
        views, source = [own.out, own.x, *own.tables], "forest.c"
    else:
        views, source = [*own.writes(), *own.inputs], "selection.c"
    pointers = tuple((view.buffer, view.offset) for view in views)
    return Step(own.kernel, pointers, own.tasks, own.scratch_bytes, own.label, own.flops, source)


def _signature(operation: Operation) -> tuple[Hashable, tuple[Pointer, ...]]:
    """Separate what decides an operation's code from the addresses that it is called with."""
    pointers: dict[Pointer, int] = {}

    def describe(value: Any) -> Hashable:
        if isinstance(value, View):
            slot = pointers.setdefault((value.buffer, value.offset), len(pointers))
            return slot, value.dtype, value.buffer.itemsize, value.shape, value.strides
        if isinstance(value, Expr):
            numbers = {node: number for number, node in enumerate(value.nodes())}
            return tuple(
                (e.op, e.dtype, repr(e.value), describe(e.view), *(numbers[a] for a in e.args))
                for e in numbers
            )
        return value

    described = [describe(getattr(operation, item.name)) for item in fields(operation)]
    return (type(operation), *described), tuple(pointers)
