"""Run an Android library on a phone, through adb."""

from __future__ import annotations

import contextlib
import os
import secrets
import shlex
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError, UsageError
from mlflow_export.runtime.entry_points import EntryPoint, through_blocks
from mlflow_export.runtime.runner import Runner, Tensors, TextAnswer
from mlflow_export.targets.tvm.android.harness import (
    HARNESS,
    HarnessProcess,
    build_harness,
    harness_arguments,
    library_of,
)
from mlflow_export.targets.tvm.platforms import ANDROID, ANDROID_API
from mlflow_export.targets.tvm.toolchain import Toolchain

_ANSWER_SECONDS = 60
_PUSH_SECONDS = 900
_TIMING_MILLISECONDS = 2000
_TIMED_RUNS = range(3, 51)


class DeviceRunner(Runner):
    """Runs the library of the device's preferred ABI, and times it."""

    executed_on = "device"
    computes_features = True
    latency_ms: float | None = None
    """The median of runs in a row on the first input, timed on the device, after one to warm up."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any], serial: str) -> None:
        super().__init__(folder, manifest)
        self._serial, self._batching = serial, manifest["details"].get("run_batch")
        self._adb = [_find_adb(), "-s", serial]
        abi = self._choose_abi(manifest["details"]["abis"])
        self.title = f"{abi} on the device {serial}"
        self._process = self._start(library_of(folder, manifest, abi), abi, manifest)

    def run(self, inputs: Tensors) -> Tensors:
        outputs, (first,) = self._process.run(inputs)
        if self.latency_ms is None:
            affordable = int(_TIMING_MILLISECONDS / max(first, 1e-3))
            runs = min(max(affordable, _TIMED_RUNS[0]), _TIMED_RUNS[-1])
            self.latency_ms = statistics.median(self._process.run(inputs, runs)[1])
        return outputs

    def other_entry_points(self) -> list[Runner]:
        if self._batching is None:
            return []
        run = through_blocks(self._process.run_batch, self._batching["block"])
        return [EntryPoint(self, "run_batch", run)]

    def call_with_text(
        self, function: str, texts: Sequence[bytes | None], sizes: Sequence[int]
    ) -> TextAnswer:
        return self._process.call_with_text(function, texts, sizes)

    def harness(self) -> HarnessProcess:
        return self._process

    def _choose_abi(self, built: list[str]) -> str:
        try:
            level = self._call("shell", "getprop ro.build.version.sdk")
        except ExportError as error:
            raise UsageError(
                f"{error} `adb devices` lists the serials that are attached."
            ) from None
        if level.isdecimal() and int(level) < ANDROID_API:
            raise UsageError(
                f"The device {self._serial} has API level {level}, and the library needs "
                f"{ANDROID_API} (Android 7). Use a newer device."
            )
        supported = self._call("shell", "getprop ro.product.cpu.abilist").split(",")
        for abi in supported:
            if abi in built:
                return abi
        raise UsageError(
            f"The device {self._serial} runs {', '.join(supported)}, and this export has only "
            f"{', '.join(built)}. Export again with one of the device's ABIs in android.abis."
        )

    def _start(self, library: Path, abi: str, manifest: Mapping[str, Any]) -> HarnessProcess:
        remote = f"/data/local/tmp/mlflow-export-{secrets.token_hex(8)}"
        harness, model = f"{remote}/{HARNESS}", f"{remote}/model.so"
        self._call("shell", f"mkdir {remote}")
        try:
            with tempfile.TemporaryDirectory(prefix="mlflow-export-") as name:
                build_harness(Toolchain(ANDROID[abi], Path(name, "objects")), Path(name))
                self._call("push", str(Path(name, HARNESS)), harness)
            self._call("push", str(library), model, seconds=_PUSH_SECONDS)
            self._call("shell", f"chmod 700 {harness}")
            command = shlex.join([harness, *harness_arguments(model, manifest, threads=0)])
            # -T: no terminal, which would alter the bytes.
            return HarnessProcess([*self._adb, "shell", "-T", command], manifest, self.title)
        finally:
            # The harness has loaded both files, so nothing stays behind however we end.
            with contextlib.suppress(ExportError):
                self._call("shell", f"rm -r {remote}")

    def _call(self, *arguments: str, seconds: int = _ANSWER_SECONDS) -> str:
        try:
            done = subprocess.run(
                [*self._adb, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise ExportError(
                f"The device {self._serial} did not answer `adb {arguments[0]}` in {seconds} s."
            ) from None
        if done.returncode != 0:
            said = " ".join((done.stderr or done.stdout).split())[-400:].rstrip(".")
            raise ExportError(f"`adb {arguments[0]}` failed on the device {self._serial}: {said}.")
        return done.stdout.strip()


def _find_adb() -> str:
    if found := shutil.which("adb"):
        return found
    for variable in ("ANDROID_HOME", "ANDROID_SDK_ROOT"):
        if (sdk := os.environ.get(variable)) and (
            found := shutil.which("adb", path=Path(sdk, "platform-tools"))
        ):
            return found
    raise UsageError(
        "--device needs adb, which is not on PATH or under ANDROID_HOME. Install Android's "
        "platform tools (on Debian: apt install adb)."
    )
