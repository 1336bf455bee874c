"""Run an Android library on this machine: on glibc, and under qemu where the CPU differs."""

from __future__ import annotations

import os
import platform
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_export.runtime.c_interface import compiled_rows
from mlflow_export.runtime.entry_points import EntryPoint, through_blocks
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.targets.tvm.android.harness import (
    HARNESS,
    HarnessProcess,
    build_harness,
    byte_count,
    harness_arguments,
    library_of,
)
from mlflow_export.targets.tvm.platforms import ANDROID
from mlflow_export.targets.tvm.toolchain import Toolchain

# qemu does about 1e8 of a model's operations a second.
_USUAL_WORK = 1e9
"""What the check spends on a library, where that pays for several runs."""
_TWO_ROWS_WORK = 1e10
"""What it will spend to see a second row."""
MOST_EMULATED_FLOPS = 3e10
"""A larger model's one run would take a good part of a worker's time limit."""
_THREADS = 2

# Android's library names, and what glibc has in their place.
GLIBC_ALIASES = {
    "libc.so": ("libc.so.6", "libpthread.so.0"),
    "libm.so": ("libm.so.6",),
    "libdl.so": ("libdl.so.2",),
}


@dataclass(frozen=True)
class _Guest:
    machine: str
    oldest_cpu: str
    """The ABI's baseline, so that an instruction that some phones lack fails here."""
    triple: str
    loader: str
    package: str


_GUESTS = {
    "arm64-v8a": _Guest(
        "aarch64", "cortex-a53", "aarch64-linux-gnu", "ld-linux-aarch64.so.1", "libc6-arm64-cross"
    ),
    # Android passes floats in integer registers, as Debian's armel does and its armhf does not.
    "armeabi-v7a": _Guest(
        "arm", "cortex-a9", "arm-linux-gnueabi", "ld-linux.so.3", "libc6-armel-cross"
    ),
    "x86_64": _Guest(
        "x86_64", "Nehalem", "x86_64-linux-gnu", "ld-linux-x86-64.so.2", "libc6-amd64-cross"
    ),
}


@dataclass(frozen=True)
class Launcher:
    """How a program for one ABI is started here."""

    emulator: tuple[str, ...]
    """Empty where the CPU is this machine's."""
    loader: Path

    def command(self, aliases: str) -> list[str]:
        """Return what goes before a program's path; the folder `aliases` has GLIBC_ALIASES."""
        search = f"{aliases}:{self.loader.parent}"
        return [*self.emulator, str(self.loader), "--library-path", search]


def find_launcher(abi: str, flops: float = 0) -> Launcher | None:
    """Return how to run a program for `abi` that does `flops` operations.

    None means that qemu or that CPU's glibc is missing, or that qemu would take too long.
    """
    guest = _GUESTS[abi]
    emulator: tuple[str, ...] = ()
    if platform.machine() != guest.machine:
        name = f"qemu-{guest.machine}"
        if not (qemu := shutil.which(name) or shutil.which(f"{name}-static")):
            return None
        if flops > MOST_EMULATED_FLOPS:
            return None
        emulator = (qemu, "-cpu", guest.oldest_cpu)
    roots = [os.environ.get("QEMU_LD_PREFIX"), f"/usr/{guest.triple}", "/"]
    for root in filter(None, roots):
        for folder in (f"lib/{guest.triple}", "lib", "lib64"):
            if (loader := Path(root, folder, guest.loader)).exists():
                return Launcher(emulator, loader.resolve())
    return None


def install_advice(abis: list[str]) -> str:
    """Return a sentence on how to get what runs these ABIs here."""
    packages = " ".join(_GUESTS[abi].package for abi in abis)
    return f"Install qemu and the target's glibc (on Debian: apt install qemu-user {packages})."


def write_aliases(toolchain: Toolchain, folder: Path) -> None:
    """Write libraries with Android's names that load glibc's."""
    for name, needs in GLIBC_ALIASES.items():
        toolchain.link_alias(folder / name, needs)


class AbiRunner(Runner):
    """Runs the very file that is published for one ABI."""

    computes_features = True

    def __init__(
        self, folder: Path, manifest: Mapping[str, Any], abi: str, launcher: Launcher
    ) -> None:
        super().__init__(folder, manifest)
        self._library = library_of(folder, manifest, abi)
        self._manifest, self._abi, self._launcher = manifest, abi, launcher
        self._process: HarnessProcess | None = None
        if launcher.emulator:
            self.executed_on, self.title = "qemu", f"{abi} under qemu"
            self.row_limit = _affordable_rows(manifest)
        else:
            self.title = f"{abi} on this machine"

    def run(self, inputs: Tensors) -> Tensors:
        return self._started().run(inputs)[0]

    def other_entry_points(self) -> list[Runner]:
        if (batching := self._manifest["details"].get("run_batch")) is None:
            return []
        limit, batch = self.row_limit, compiled_rows(self._manifest)
        # Without a block, run_batch calls the kernels that have just passed.
        if limit is not None and not batching["block"] and (limit := limit // 2) < batch:
            return []
        run = through_blocks(self._started().run_batch, batching["block"])
        return [EntryPoint(self, "run_batch", run, limit)]

    def _started(self) -> HarnessProcess:
        self._process = self._process or self._start()
        return self._process

    def _start(self) -> HarnessProcess:
        # What the process has loaded stays with it when the folder is gone.
        with tempfile.TemporaryDirectory(prefix="mlflow-export-") as name:
            work = Path(name)
            toolchain = Toolchain(ANDROID[self._abi], work / "objects")
            build_harness(toolchain, work)
            write_aliases(toolchain, work)
            arguments = harness_arguments(str(self._library), self._manifest, _THREADS)
            command = [*self._launcher.command("."), f"./{HARNESS}", *arguments]
            # LD_PRELOAD and the like are meant for this machine's programs.
            return HarnessProcess(command, self._manifest, self.title, cwd=work, env={})


def _affordable_rows(manifest: Mapping[str, Any]) -> int:
    details, inputs = manifest["details"], manifest["inputs"]
    moved = details["weight_bytes"] + details["arena_bytes"] + sum(map(byte_count, inputs))
    work = details["flops"] + moved - details.get("run_batch", {}).get("bytes", 0) + 1
    runs = max(int(_USUAL_WORK // work), 2 if 2 * work <= _TWO_ROWS_WORK else 1)
    batched = manifest["calling"]["batched"] and inputs and inputs[0]["shape"]
    return runs * (inputs[0]["shape"][0] if batched else 1)
