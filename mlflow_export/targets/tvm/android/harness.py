"""Run an Android library in another process, through native/harness/harness.c."""

from __future__ import annotations

import contextlib
import math
import signal
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from mlflow_export.errors import ExportError
from mlflow_export.jobs.library_name import android_library
from mlflow_export.runtime.batching import count_rows
from mlflow_export.runtime.c_interface import (
    c_strings,
    compiled_rows,
    dense_input,
    output_buffers,
    require_success,
    trimmed,
    with_rows,
)
from mlflow_export.runtime.runner import Tensors, TextAnswer
from mlflow_export.targets.tvm.frames.planes import Frame
from mlflow_export.targets.tvm.toolchain import NATIVE, Toolchain, interface_symbols

HARNESS = "harness"
_READY = b"ready"
_FRAME = 0x7FFFFFFF
"""In place of a number of runs."""
_IMPORTS = {
    "libc.so": frozenset(
        {"_exit", "clock_gettime", "malloc", "memset", "read", "strlen", "write"}
        | {"free", "memcpy", "memmove"}
    ),
    "libm.so": frozenset({"rint", "rintf"}),
    "libdl.so": frozenset({"dlerror", "dlopen", "dlsym"}),
}


def build_harness(toolchain: Toolchain, folder: Path) -> None:
    """Write `folder/harness`, an Android program."""
    loader = "linker" if toolchain.platform.machine == "EM_ARM" else "linker64"
    code = toolchain.compile(NATIVE / "harness" / "harness.c")
    toolchain.link_executable([code], folder / HARNESS, f"/system/bin/{loader}", _IMPORTS)


def library_of(folder: Path, manifest: Mapping[str, Any], abi: str) -> Path:
    """Return an export's library for one ABI, or that of a `tvm` export."""
    details = manifest["details"]
    if "platform" in details:
        return folder.absolute() / f"lib{details['name']}.so"
    return folder.absolute() / android_library(details["name"], abi, details["runtime"])


def harness_arguments(library: str, manifest: Mapping[str, Any], threads: int) -> list[str]:
    """Return the harness's arguments for the library at the path `library`."""
    numbers = [threads, compiled_rows(manifest), len(manifest["inputs"])]
    for spec in (*manifest["inputs"], *output_buffers(manifest["outputs"])):
        numbers += [math.prod(spec["shape"]), _item_size(spec)]
    name = manifest["details"]["name"]
    return [library, *interface_symbols(name, batched=True), f"{name}_reason", *map(str, numbers)]


def byte_count(spec: Mapping[str, Any]) -> int:
    return math.prod(spec["shape"]) * _item_size(spec)


def _item_size(spec: Mapping[str, Any]) -> int:
    return 0 if spec["dtype"] == "string" else np.dtype(spec["dtype"]).itemsize


def _request(value: np.ndarray, spec: Mapping[str, Any]) -> bytes:
    if spec["dtype"] != "string":
        return dense_input(value, spec).tobytes()
    return _counted(text or b"" for text in c_strings(dense_input(value, spec), spec))


def _counted(texts: Iterable[bytes]) -> bytes:
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


class HarnessProcess:
    """A running harness. It ends when this object goes, or with our process."""

    def __init__(
        self,
        command: Sequence[str],
        manifest: Mapping[str, Any],
        title: str,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._manifest = manifest
        self._title = title
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            cwd=cwd,
            env=env,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        weakref.finalize(self, _release, self._process, self._answers, self._errors)
        if self._receive(len(_READY)) != _READY:
            raise self._failure()

    def run(self, inputs: Tensors, runs: int = 1) -> tuple[Tensors, list[float]]:
        """Run `runs` times in a row; return the outputs, and each run's milliseconds."""
        return self._exchange(inputs, runs, None)

    def run_batch(self, inputs: Tensors) -> Tensors:
        return self._exchange(inputs, 1, count_rows(inputs))[0]

    def call_with_text(
        self, function: str, texts: Sequence[bytes | None], sizes: Sequence[int]
    ) -> TextAnswer:
        symbol = f"{self._manifest['details']['name']}_{function}".encode()
        strings = (b"" if text is None else text + b"\0" for text in (symbol, *texts))
        head = struct.pack("<2I", 0, 0 if function == "tokenize" else len(sizes))
        self._send(head, _counted(strings), struct.pack(f"<{len(sizes)}I", *sizes))
        status, count = struct.unpack("<2i", self._receive(8))
        return status, count, [self._receive(size) for size in sizes]

    def _send(self, *parts: bytes) -> None:
        try:
            self._requests.writelines(parts)
            self._requests.flush()
        except BrokenPipeError:
            raise self._failure() from None

    def prepare_frame(self, frame: Frame) -> tuple[np.ndarray, tuple[float, ...]]:
        """Return the model's input, and the region of the frame that it shows."""
        (image,), region = self._with_frame("prepare_frame", frame, self._manifest["inputs"], 0)
        return image, region

    def run_frame(self, frame: Frame) -> Tensors:
        specs = output_buffers(outputs := self._manifest["outputs"])
        return trimmed(outputs, self._with_frame("run_frame", frame, specs, len(specs))[0])

    def _with_frame(
        self, function: str, frame: Frame, specs: Sequence[Mapping[str, Any]], outputs: int
    ) -> tuple[list[np.ndarray], tuple[float, ...]]:
        name = self._manifest["details"]["name"]
        symbols = _counted(f"{name}_{own}\0".encode() for own in ("frame_region", function))
        sizes = struct.pack(f"<{len(specs)}I", *map(byte_count, specs))
        self._send(struct.pack("<2I", _FRAME, outputs), symbols, frame.packed(), sizes)
        status, *region = struct.unpack("<i4f", self._receive(20))
        buffers = [
            np.frombuffer(self._receive(byte_count(spec)), spec["dtype"]).reshape(spec["shape"])
            for spec in specs
        ]
        require_success(status, 0, b"")
        return buffers, tuple(region)

    def _exchange(
        self, inputs: Tensors, runs: int, rows: int | None
    ) -> tuple[Tensors, list[float]]:
        taken, given = (
            [{**spec, "shape": with_rows(spec, rows)} for spec in specs]
            for specs in (self._manifest["inputs"], output_buffers(self._manifest["outputs"]))
        )
        sources = [_request(inputs[spec["name"]], spec) for spec in taken]
        self._send(struct.pack("<2I", runs, rows or 0), *sources)
        times = np.frombuffer(self._receive(8 * runs), "<i8") / 1e6
        buffers = [
            np.frombuffer(self._receive(byte_count(spec)), spec["dtype"])
            .reshape(spec["shape"])
            .copy()
            for spec in given
        ]
        status, row, size = struct.unpack("<3i", self._receive(12))
        require_success(status, row, self._receive(size))
        return trimmed(self._manifest["outputs"], buffers), times.tolist()

    def _receive(self, count: int) -> bytes:
        data = self._answers.read(count)
        if len(data) < count:
            raise self._failure()
        return data

    def _failure(self) -> ExportError:
        status = _stop(self._process)
        self._errors.seek(0)
        said = " ".join(self._errors.read().decode(errors="replace").split())[-600:]
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ExportError(f"The library did not run ({self._title}): {ending}. {said}".strip())


def _stop(process: subprocess.Popen[bytes]) -> int:
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
    try:
        return process.wait(timeout=10)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def _release(process: subprocess.Popen[bytes], *files: IO[bytes]) -> None:
    for file in files:
        file.close()
    _stop(process)
