"""Runs a compiled library through its C interface."""

from __future__ import annotations

import array
import ctypes
import os
import platform
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .c_interface import (
    c_strings,
    compiled_rows,
    dense_input,
    output_buffers,
    require_success,
    trimmed,
    with_pointers,
    with_rows,
)
from .entry_points import EntryPoint, through_blocks
from .runner import Runner, Tensors, TextAnswer

_CPU_INFO = Path("/proc/cpuinfo")
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_TOKEN_BYTES = 24
_MOST_ROWS = 2**31 - 1
_HEAVY_FLOPS, _HEAVY_CALLS = 1e8, 16
_ADVICE = (
    "Export it again for this machine (tvm.platform=linux-x86_64 or linux-aarch64 serves every CPU "
    "of its kind), or use the onnx target."
)


class TvmRunner(Runner):
    """Calls from several threads take turns; each uses all of the library's own threads."""

    computes_features = True

    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        details = manifest["details"]
        _require_cpu(details.get("machine"), details.get("cpu_features", ()))
        self._inputs = manifest["inputs"]
        self._outputs = manifest["outputs"]
        self._buffers = output_buffers(self._outputs)
        self.chunks_itself = len(self._buffers) == len(self._outputs)  # A count is of one call.
        self._batch = compiled_rows(manifest) if self.chunks_itself else 0
        self._batching = details.get("run_batch") if self._batch else None
        self._is_heavy = details.get("flops", 0) > _HEAVY_FLOPS
        self._library = _Library(folder, details["name"], threads, self._batching is not None)
        # At exit another thread may still be running the model, and the system frees it anyway.
        weakref.finalize(self, self._library.close).atexit = False

    def run(self, inputs: Tensors) -> Tensors:
        arrays = [np.asarray(inputs[name]) for name in self.input_names]
        if self._batching is None or not arrays[0].ndim:
            return self._run_in_calls(inputs)
        rows = len(arrays[0])
        sources = [_buffer(*pair, rows) for pair in zip(arrays, self._inputs, strict=True)]
        results = [np.empty(with_rows(spec, rows), spec["dtype"]) for spec in self._outputs]
        self._library.run_batch(sources, results, rows)
        return dict(zip(self.output_names, results, strict=True))

    def other_entry_points(self) -> list[Runner]:
        if self._batching is None:
            return []
        if block := self._batching["block"]:
            in_blocks = EntryPoint(self, "run_batch", through_blocks(self.run, block))
            return [EntryPoint(self, "run", self._run_in_calls), in_blocks]
        # It calls the kernels that have just passed.
        limit = _HEAVY_CALLS * self._batch if self._is_heavy else None
        return [EntryPoint(self, "run", self._run_in_calls, limit)]

    def call_with_text(
        self, function: str, texts: Sequence[bytes | None], sizes: Sequence[int]
    ) -> TextAnswer:
        return self._library.call_with_text(function, texts, sizes)

    def _run_in_calls(self, inputs: Tensors) -> Tensors:
        arrays = [np.asarray(inputs[name]) for name in self.input_names]
        calls, batch, rows, padded = 1, self._batch, None, None
        if batch and arrays[0].ndim:
            rows = len(arrays[0])
            calls = -(-rows // batch)
            if spare := calls * batch - rows:  # The last row is valid input; zeros may not be.
                arrays = [np.concatenate([a, a[-1:].repeat(spare, axis=0)]) for a in arrays]
            elif calls == 1:
                rows = None
            padded = None if calls == 1 else calls * batch
        sources = [_buffer(*pair, padded) for pair in zip(arrays, self._inputs, strict=True)]
        results = [
            np.empty(
                with_rows(spec, None if calls == 1 else calls * spec["shape"][0]), spec["dtype"]
            )
            for spec in self._buffers
        ]
        self._library.run(sources, results, calls, batch)
        if rows is not None:
            results = [result[:rows] for result in results]
        return trimmed(self._outputs, results)


def _buffer(value: np.ndarray, spec: Mapping[str, Any], rows: int | None) -> np.ndarray:
    dense = dense_input(value, spec, rows)
    return with_pointers(c_strings(dense, spec)) if spec["dtype"] == "string" else dense


class _Library:
    """A loaded library and one handle of it."""

    def __init__(self, folder: Path, name: str, threads: int, batched: bool) -> None:
        path = folder / f"lib{name}.so"
        # The loader knows a library by its path, so after a new export to the same folder it
        # would hand back the old code. A descriptor's path stays this file's while it is open.
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            self._code = ctypes.CDLL(f"/proc/self/fd/{self._descriptor}", os.RTLD_LOCAL)
        except OSError as error:
            os.close(self._descriptor)
            raise RuntimeError(f"Cannot load {path}: {error}. {_ADVICE}") from None
        self._create = self._function(f"{name}_create", ctypes.c_void_p, ctypes.c_int)
        self._run = self._function(f"{name}_run", ctypes.c_int, *[ctypes.c_void_p] * 3)
        if batched:
            arguments = ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p
            self._run_batch = self._function(f"{name}_run_batch", ctypes.c_int, *arguments)
        self._destroy = self._function(f"{name}_destroy", None, ctypes.c_void_p)
        self._name, self._threads = name, threads
        # By process: a forked child has none of the handle's threads, and needs its own handle.
        self._locks: dict[int, threading.Lock] = {}
        self._handles: dict[int, int] = {}

    def _function(self, symbol: str, result: Any, *arguments: Any) -> Any:
        function = self._code[symbol]
        function.restype, function.argtypes = result, arguments
        return function

    def run(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], calls: int, batch: int
    ) -> None:
        """Each call reads and writes its share of every array, which is `batch` rows."""
        table = _pointer_table([*inputs, *outputs], calls)
        start, row = ctypes.addressof(table), _POINTER_BYTES * (len(inputs) + len(outputs))
        process, skip = os.getpid(), _POINTER_BYTES * len(inputs)
        with self._locks.setdefault(process, threading.Lock()):
            handle = self._handle(process)
            for pointers in range(start, start + calls * row, row):
                if status := self._run(handle, pointers, pointers + skip):
                    self._fail(handle, status, (pointers - start) // row * batch)

    def run_batch(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], rows: int
    ) -> None:
        if rows > _MOST_ROWS:
            raise ValueError(f"A call takes at most {_MOST_ROWS:,} rows. Pass fewer at a time.")
        table = array.array("Q", [own.ctypes.data for own in (*inputs, *outputs)])
        start, process = table.buffer_info()[0], os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            handle = self._handle(process)
            if status := self._run_batch(handle, rows, start, start + table.itemsize * len(inputs)):
                self._fail(handle, status, 0)

    def call_with_text(
        self, function: str, texts: Sequence[bytes | None], sizes: Sequence[int]
    ) -> TextAnswer:
        call, count, process = self._code[f"{self._name}_{function}"], ctypes.c_int(), os.getpid()
        buffers = [np.full(size, 0xFF, np.uint8) for size in sizes]
        table = _pointer_table(buffers, 1)
        with self._locks.setdefault(process, threading.Lock()):
            if function == "tokenize":
                room = sizes[0] // _TOKEN_BYTES
                status = call(*texts, ctypes.c_void_p(table[0]), room, ctypes.byref(count))
            else:
                status = call(ctypes.c_void_p(self._handle(process)), *texts, table)
        return status, count.value, [own.tobytes() for own in buffers]

    def _handle(self, process: int) -> int:
        if process not in self._handles:
            if not (handle := self._create(self._threads)):
                raise MemoryError("There is not enough memory for the model's working space.")
            self._handles[process] = handle
        return self._handles[process]

    def _fail(self, handle: int, status: int, first_row: int) -> None:
        row, reason = ctypes.c_int(), None
        if hasattr(self._code, symbol := f"{self._name}_reason"):
            explain = self._function(symbol, ctypes.c_char_p, *[ctypes.c_void_p] * 2)
            reason = explain(handle, ctypes.byref(row))
        require_success(status, first_row + row.value, reason or b"")

    def close(self) -> None:
        self._destroy(self._handles.pop(os.getpid(), None))
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(self._code._handle))
        os.close(self._descriptor)


def _pointer_table(arrays: Sequence[np.ndarray], calls: int) -> ctypes.Array[ctypes.c_void_p]:
    """Return, for one call after another, the address of its share of each array."""
    shares = [(own.ctypes.data, own.nbytes // max(calls, 1)) for own in arrays]
    table = (ctypes.c_void_p * (calls * len(arrays)))()
    table[:] = [start + call * size for call in range(calls) for start, size in shares]
    return table


def cpu_flags() -> frozenset[str]:
    """Return this CPU's features, as Linux names them."""
    for line in _CPU_INFO.read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() in ("flags", "Features"):
            return frozenset(value.split())
    return frozenset()


def _require_cpu(machine: str | None, features: Sequence[str]) -> None:
    """Refuse a machine on which the library would not load, or would end the process."""
    if machine and (platform.system(), platform.machine()) != ("Linux", machine):
        raise RuntimeError(
            f"This export was compiled for Linux on {machine}, and this is {platform.system()} "
            f"on {platform.machine()}. {_ADVICE}"
        )
    if missing := sorted(set(features) - cpu_flags()):
        raise RuntimeError(
            f"This export was compiled for a CPU with {', '.join(missing)}, which this one "
            f"lacks. {_ADVICE}"
        )
