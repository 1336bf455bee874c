"""Run a published library on this machine: on glibc, and under qemu where the CPU differs."""

from __future__ import annotations

import functools
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow_export.compiler.cpu import X86_LEVELS
from mlflow_export.runtime.c_interface import compiled_rows
from mlflow_export.runtime.entry_points import EntryPoint, through_blocks
from mlflow_export.runtime.runner import Runner, Tensors, TextAnswer
from mlflow_export.runtime.tvm_runner import cpu_flags
from mlflow_export.targets.tvm.android.harness import (
    HARNESS,
    HarnessProcess,
    build_harness,
    byte_count,
    harness_arguments,
    library_of,
)
from mlflow_export.targets.tvm.platforms import ANDROID, LINUX
from mlflow_export.targets.tvm.toolchain import Toolchain
from mlflow_export.targets.tvm.variants import Variant, choices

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
class _Core:
    """A processor that qemu can be."""

    option: str
    flags: frozenset[str] = frozenset()
    """What it has of the things that variants need."""
    since: tuple[int, int] = (0, 0)
    """The first release of qemu in which it has them."""


@dataclass(frozen=True)
class _Guest:
    machine: str
    cores: tuple[_Core, ...]
    """Oldest first, so that an instruction that some users' CPUs lack fails here."""
    triple: str
    loader: str
    package: str


_ARMV8_2 = frozenset({"asimddp", "asimdhp"})
_ARM64_CORES = (
    _Core("cortex-a53"),
    _Core("cortex-a76", _ARMV8_2, (7, 1)),
    # No kernel uses what is switched off, which would slow everything down.
    _Core("max,sve=off,sme=off,pauth=off", _ARMV8_2 | {"i8mm"}, (7, 1)),
    _Core("max,sve=off,pauth=off", _ARMV8_2 | {"i8mm"}, (6, 1)),
)
_HASWELL = _Core("Haswell", frozenset(X86_LEVELS[1].features), (7, 2))
_X86_CORES = (_Core("Nehalem"), _HASWELL)
_GUESTS = {
    "arm64-v8a": _Guest(
        "aarch64", _ARM64_CORES, "aarch64-linux-gnu", "ld-linux-aarch64.so.1", "libc6-arm64-cross"
    ),
    # Android passes floats in integer registers, as Debian's armel does and its armhf does not.
    "armeabi-v7a": _Guest(
        "arm", (_Core("cortex-a9"),), "arm-linux-gnueabi", "ld-linux.so.3", "libc6-armel-cross"
    ),
    "x86_64": _Guest(
        "x86_64", _X86_CORES, "x86_64-linux-gnu", "ld-linux-x86-64.so.2", "libc6-amd64-cross"
    ),
}
_GUESTS["linux-aarch64"] = _GUESTS["arm64-v8a"]
_GUESTS["linux-x86_64"] = replace(_GUESTS["x86_64"], cores=(_Core("qemu64"), _HASWELL))


@dataclass(frozen=True)
class Launcher:
    """How a program for one ABI is started here."""

    emulator: tuple[str, ...]
    """Empty where the CPU is this machine's."""
    loader: Path
    flags: frozenset[str] = frozenset()
    """Those of the emulated CPU."""

    def command(self, aliases: str) -> list[str]:
        """Return what goes before a program's path; the folder `aliases` has GLIBC_ALIASES."""
        search = f"{aliases}:{self.loader.parent}"
        return [*self.emulator, str(self.loader), "--library-path", search]


def find_launcher(abi: str, flops: float = 0, needs: Collection[str] = ()) -> Launcher | None:
    """Return how to run a program for an ABI or a platform, on a CPU that has `needs`.

    None means that qemu, such a CPU in it or its glibc is missing, or that qemu would take too long
    over `flops` operations.
    """
    guest = _GUESTS[abi]
    emulator: tuple[str, ...] = ()
    flags: frozenset[str] = frozenset()
    if platform.machine() != guest.machine or not cpu_flags().issuperset(needs):
        name = f"qemu-{guest.machine}"
        if not (qemu := shutil.which(name) or shutil.which(f"{name}-static")):
            return None
        if flops > MOST_EMULATED_FLOPS:
            return None
        able = (core for core in guest.cores if core.flags.issuperset(needs))
        if not (core := next((c for c in able if not needs or c.since <= _release(qemu)), None)):
            return None
        emulator, flags = (qemu, "-cpu", core.option), core.flags
    roots = [os.environ.get("QEMU_LD_PREFIX"), f"/usr/{guest.triple}", "/"]
    for root in filter(None, roots):
        for folder in (f"lib/{guest.triple}", "lib", "lib64"):
            if (loader := Path(root, folder, guest.loader)).exists():
                return Launcher(emulator, loader.resolve(), flags)
    return None


@functools.cache
def _release(qemu: str) -> tuple[int, ...]:
    said = subprocess.run([qemu, "-version"], capture_output=True, text=True, errors="replace")
    found = re.search(r"version (\d+)\.(\d+)", said.stdout)
    return tuple(map(int, found.groups())) if found else ()


def install_advice(abis: list[str]) -> str:
    """Return a sentence on how to get what runs these ABIs here."""
    packages = " ".join(_GUESTS[abi].package for abi in abis)
    return f"Install qemu and the target's glibc (on Debian: apt install qemu-user {packages})."


def write_aliases(toolchain: Toolchain, folder: Path) -> None:
    """Write libraries with Android's names that load glibc's."""
    for name, needs in GLIBC_ALIASES.items():
        toolchain.link_alias(folder / name, needs)


class AbiRunner(Runner):
    """Runs the very file that is published for one ABI or platform, or one variant of it."""

    computes_features = True

    def __init__(
        self,
        folder: Path,
        manifest: Mapping[str, Any],
        abi: str,
        launcher: Launcher,
        variant: Variant | None = None,
    ) -> None:
        super().__init__(folder, manifest)
        self._library = library_of(folder, manifest, abi)
        self._manifest, self._abi, self._launcher = manifest, abi, launcher
        self._process: HarnessProcess | None = None
        self._threads, name, variants = _THREADS, abi, choices(manifest, abi)
        self._is_plainest = variant is None or variant.number == 0
        if variant is not None:
            chosen = [own for own in variants if own.needs <= launcher.flags][-1]
            self._threads = variant.request(_THREADS, bool(launcher.emulator) and chosen == variant)
            name = f"{abi} ({variant.name})"
        if launcher.emulator:
            self.executed_on, self.title = "qemu", f"{name} under qemu"
            self.row_limit = _affordable_rows(manifest, len(variants) or 1)
        else:
            self.title = f"{name} on this machine"

    def run(self, inputs: Tensors) -> Tensors:
        return self.harness().run(inputs)[0]

    def other_entry_points(self) -> list[Runner]:
        if (batching := self._manifest["details"].get("run_batch")) is None:
            return []
        limit, batch = self.row_limit, compiled_rows(self._manifest)
        # Without a block, run_batch calls the kernels that have just passed.
        if limit is not None and not batching["block"]:
            limit //= 2
            if limit < batch or not self._is_plainest:
                return []
        run = through_blocks(self.harness().run_batch, batching["block"])
        return [EntryPoint(self, "run_batch", run, limit)]

    def call_with_text(
        self, function: str, texts: Sequence[bytes | None], sizes: Sequence[int]
    ) -> TextAnswer:
        return self.harness().call_with_text(function, texts, sizes)

    def harness(self) -> HarnessProcess:
        self._process = self._process or self._start()
        return self._process

    def _start(self) -> HarnessProcess:
        # What the process has loaded stays with it when the folder is gone.
        with tempfile.TemporaryDirectory(prefix="mlflow-export-") as name:
            work = Path(name)
            toolchain = Toolchain({**ANDROID, **LINUX}[self._abi], work / "objects")
            build_harness(toolchain, work)
            write_aliases(toolchain, work)
            arguments = harness_arguments(str(self._library), self._manifest, self._threads)
            command = [*self._launcher.command("."), f"./{HARNESS}", *arguments]
            # LD_PRELOAD and the like are meant for this machine's programs.
            return HarnessProcess(command, self._manifest, self.title, cwd=work, env={})


def _affordable_rows(manifest: Mapping[str, Any], variants: int) -> int:
    details, inputs = manifest["details"], manifest["inputs"]
    moved = details["weight_bytes"] + details["arena_bytes"] + sum(map(byte_count, inputs))
    work = details["flops"] + moved - details.get("run_batch", {}).get("bytes", 0) + 1
    work *= variants  # They share the time.
    runs = max(int(_USUAL_WORK // work), 2 if 2 * work <= _TWO_ROWS_WORK else 1)
    batched = manifest["calling"]["batched"] and inputs and inputs[0]["shape"]
    return runs * (inputs[0]["shape"][0] if batched else 1)
