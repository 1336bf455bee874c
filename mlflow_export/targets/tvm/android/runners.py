"""Choose what the check runs for an `android` export. The last runner is the one reported."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.targets.tvm.android.device import DeviceRunner
from mlflow_export.targets.tvm.android.emulation import AbiRunner, find_launcher, install_advice
from mlflow_export.targets.tvm.android.relax import RelaxRunner

_CHECK_ORDER = ("x86_64", "armeabi-v7a", "arm64-v8a")


def twin_folder(scratch: Path, abi: str) -> Path:
    """Return where the graph compiled as for `abi`, but for this machine, is kept for the check."""
    return scratch / "twins" / abi


def android_runners(
    folder: Path, manifest: Mapping[str, Any], scratch: Path | None, device: str | None
) -> list[Runner]:
    """Return the runners that must all agree with the source; `scratch` holds the host twins."""
    if device is not None:
        return [DeviceRunner(folder, manifest, device)]
    details = manifest["details"]
    # Where there is no twin to fall back on, qemu is used however long it takes.
    flops = 0 if scratch is None else details["flops"]
    launchers = {abi: find_launcher(abi, flops) for abi in _CHECK_ORDER if abi in details["abis"]}
    files: list[Runner] = [
        AbiRunner(folder, manifest, abi, launcher)
        for abi, launcher in launchers.items()
        if launcher
    ]
    not_run = [abi for abi, launcher in launchers.items() if launcher is None]
    twins: list[Runner] = [
        _twin_runner(twin_folder(scratch, abi), manifest, abi)
        for abi in launchers
        if scratch is not None and twin_folder(scratch, abi).is_dir()
    ]
    if not files and not twins:
        raise ExportError(
            f"This machine cannot run the library for {', '.join(not_run)}. "
            f"{install_advice(not_run)} Or attach a phone and pass --device SERIAL."
        )
    if not_run and not twins:
        files[-1].title += f" ({', '.join(not_run)} did not run: no qemu)"
    # While a published file has not run, the evidence is no better than a twin's.
    return files + twins if not_run else twins + files


def _twin_runner(folder: Path, manifest: Mapping[str, Any], abi: str) -> Runner:
    on_tvm = manifest["details"]["runtime"] == "relax"
    runner = (RelaxRunner if on_tvm else TvmRunner)(folder, manifest)
    runner.executed_on = "host-twin"
    runner.title = f"host twin of {abi}" + (", on TVM's runtime" if on_tvm else "")
    return runner
