"""Runs a compiled library through its C interface."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .runner import Runner, Tensors

_CPU_INFO = Path("/proc/cpuinfo")
_INDEX_OUT_OF_RANGE = 2
_ADVICE = "Export it again on this machine, with --force, or use the onnx target."


class TvmRunner(Runner):
    """Calls from several threads take turns; each uses all of the library's own threads."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        details = manifest["details"]
        _require_cpu(details.get("machine"), details.get("cpu_features", ()))
        self._inputs = manifest["inputs"]
        self._outputs = manifest["outputs"]
        self._library = _Library(folder, details["name"], threads)
        # At exit another thread may still be running the model, and the system frees it anyway.
        weakref.finalize(self, self._library.close).atexit = False

    def run(self, inputs: Tensors) -> Tensors:
        sources = [dense_input(inputs[spec["name"]], spec) for spec in self._inputs]
        results = [np.empty(spec["shape"], spec["dtype"]) for spec in self._outputs]
        self._library.run(sources, results)
        return dict(zip(self.output_names, results, strict=True))


def dense_input(value: np.ndarray, spec: Mapping[str, Any]) -> np.ndarray:
    """Return `value` as the buffer that a library reads. The C interface checks no sizes."""
    value = np.asarray(value)
    if value.dtype != spec["dtype"] or value.shape != tuple(spec["shape"]):
        raise ValueError(
            f"Input '{spec['name']}' is {value.dtype} {list(value.shape)}, and the library was "
            f"compiled for {spec['dtype']} {list(spec['shape'])}."
        )
    return np.require(value, requirements=["C_CONTIGUOUS", "ALIGNED"])


class _Library:
    """A loaded library and one handle of it."""

    def __init__(self, folder: Path, name: str, threads: int) -> None:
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
        self._destroy = self._function(f"{name}_destroy", None, ctypes.c_void_p)
        self._threads = threads
        # By process: a forked child has none of the handle's threads, and needs its own handle.
        self._locks: dict[int, threading.Lock] = {}
        self._handles: dict[int, int] = {}

    def _function(self, symbol: str, result: Any, *arguments: Any) -> Any:
        function = self._code[symbol]
        function.restype, function.argtypes = result, arguments
        return function

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if process not in self._handles:
                if not (handle := self._create(self._threads)):
                    raise MemoryError("There is not enough memory for the model's working space.")
                self._handles[process] = handle
            status = self._run(self._handles[process], _pointers(inputs), _pointers(outputs))
        if status == _INDEX_OUT_OF_RANGE:
            raise ValueError("An index in an input, such as a token id, is out of range.")
        if status != 0:
            raise RuntimeError(f"The compiled library failed with status {status}.")

    def close(self) -> None:
        self._destroy(self._handles.pop(os.getpid(), None))
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(self._code._handle))
        os.close(self._descriptor)


def _pointers(arrays: Sequence[np.ndarray]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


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
