"""Choose what the check runs for an `android` export. The last runner is the one reported."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.targets.tvm.android.device import DeviceRunner
from mlflow_export.targets.tvm.android.emulation import (
    AbiRunner,
    Launcher,
    find_launcher,
    install_advice,
)
from mlflow_export.targets.tvm.android.harness import HarnessProcess
from mlflow_export.targets.tvm.android.relax import RelaxRunner
from mlflow_export.targets.tvm.platforms import ANDROID
from mlflow_export.targets.tvm.variants import Variant, choices

_CHECK_ORDER = ("x86_64", "armeabi-v7a", "arm64-v8a")


class _Twin(TvmRunner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        super().__init__(folder, manifest)
        self._folder, self._manifest = folder, manifest

    def harness(self) -> HarnessProcess:
        """The same file in a process of its own, through which the check passes frames."""
        launcher = find_launcher(system := f"linux-{platform.machine()}")
        assert launcher is not None
        manifest = {**self._manifest, "details": self._manifest["details"] | {"platform": system}}
        return AbiRunner(self._folder, manifest, system, launcher).harness()


def twin_folder(scratch: Path, abi: str, in_half: bool = False) -> Path:
    """Return where the graph compiled as for `abi`, but for this machine, is kept for the check."""
    return scratch / "twins" / (f"{abi}-half" if in_half else abi)


def android_runners(
    folder: Path, manifest: Mapping[str, Any], scratch: Path | None, device: str | None
) -> list[Runner]:
    """Return the runners that must all agree with the source; `scratch` holds the host twins."""
    if device is not None:
        return [DeviceRunner(folder, manifest, device)]
    abis = [abi for abi in _CHECK_ORDER if abi in manifest["details"]["abis"]]
    return runners_for(abis, folder, manifest, scratch)


def runners_for(
    systems: Sequence[str], folder: Path, manifest: Mapping[str, Any], scratch: Path | None
) -> list[Runner]:
    """Return the twins of these ABIs or platforms, and every variant that can run here."""
    # Where there is no twin to fall back on, qemu is used however long it takes.
    flops = 0 if scratch is None else manifest["details"]["flops"]
    not_run = [system for system in systems if find_launcher(system, flops) is None]
    files: list[Runner] = []
    missed = []
    for system in (own for own in systems if own not in not_run):
        variants: Sequence[Variant | None] = choices(manifest, system)
        for variant in variants or [None]:
            if launcher := find_launcher(system, flops, variant.needs if variant else ()):
                files.append(_file_runner(folder, manifest, system, launcher, variant))
            elif variant is not None:
                missed.append(
                    f"The kernels for {variant.name} in the library for {system} did not run: "
                    "neither this machine's CPU nor a qemu here can run them."
                )
    twins = [
        twin_runner(scratch, manifest, system, in_half)
        for system in systems
        for in_half in (False, True)
        if scratch is not None and twin_folder(scratch, system, in_half).is_dir()
    ]
    if not files and not twins:
        other = "Or attach a phone and pass --device SERIAL."
        raise ExportError(
            f"This machine cannot run the library for {', '.join(not_run)}. "
            f"{install_advice(not_run)} {other if not_run[0] in ANDROID else 'Or verify it there.'}"
        )
    if not_run and not twins:
        files[-1].title += f" ({', '.join(not_run)} did not run: no qemu)"
        missed += [f"The library for {own} did not run. {install_advice([own])}" for own in not_run]
    if files:
        files[-1].not_run = tuple(missed)
    # While a published file has not run, the evidence is no better than a twin's.
    return files + twins if not_run else twins + files


def _file_runner(
    folder: Path,
    manifest: Mapping[str, Any],
    system: str,
    launcher: Launcher,
    variant: Variant | None,
) -> Runner:
    if system in ANDROID or launcher.emulator:
        return AbiRunner(folder, manifest, system, launcher, variant)
    runner = TvmRunner(folder, manifest, variant.request(threads=0) if variant else 0)
    runner.title = f"{system} ({variant.name}) on this machine" if variant else ""
    return runner


def twin_runner(scratch: Path, manifest: Mapping[str, Any], abi: str, in_half: bool) -> Runner:
    on_tvm = manifest["details"].get("runtime") == "relax"
    here = {**manifest, "details": manifest["details"] | {"machine": None}}
    runner = (RelaxRunner if on_tvm else _Twin)(twin_folder(scratch, abi, in_half), here)
    runner.executed_on = "host-twin"
    runner.title = f"host twin of {abi}" + " in float16" * in_half + ", on TVM's runtime" * on_tvm
    return runner
