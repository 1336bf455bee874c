"""Builds a library for one ABI or platform, with the variants that can be checked here."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow_export.compiler import Cpu, Program, compile_graph, host_cpu, twin_cpu, variants_of
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.jobs.library_name import android_library
from mlflow_export.jobs.target_options import AndroidOptions, TvmOptions
from mlflow_export.targets.tvm.android import relax
from mlflow_export.targets.tvm.android.elf_check import require_fit
from mlflow_export.targets.tvm.android.emulation import find_launcher
from mlflow_export.targets.tvm.android.runners import twin_folder, twin_runner
from mlflow_export.targets.tvm.frames.plan import compile_frames
from mlflow_export.targets.tvm.front import compile_front, graph_name
from mlflow_export.targets.tvm.half_accuracy import objection_to_half
from mlflow_export.targets.tvm.interface import compile_jni
from mlflow_export.targets.tvm.library import Library
from mlflow_export.targets.tvm.platforms import Platform, host_platform
from mlflow_export.targets.tvm.text.plan import compile_text
from mlflow_export.targets.tvm.toolchain import Toolchain

_PRODUCTS = ("Conv", "Gemm", "MatMul", "Einsum")


@dataclass(frozen=True)
class Built:
    program: Program
    left_out: Mapping[str, str]
    """By a variant's name, why the library lacks it."""

    @property
    def cpus(self) -> list[Cpu]:
        return [variant.cpu for variant in self.program.variants]


@dataclass(frozen=True)
class Builder:
    job: ConvertJob
    options: TvmOptions
    library: Library

    def for_host(self, path: Path) -> Program:
        """Build for this CPU, with its extensions only if a kernel uses them."""
        cpu = host_cpu()
        cpus = [replace(cpu, extensions=cpu.extensions[:n]) for n in range(len(cpu.extensions) + 1)]
        toolchain = Toolchain(host_platform(), self.job.scratch / "host")
        cpus = cpus if self.library.has_integer_layers else cpus[:1]
        return self._build(cpus, toolchain, path, best_only=True)

    def for_system(self, system: Platform, plain: Cpu, path: Path, ndk: Path | None) -> Built:
        """Build for every processor that has what `plain` needs."""
        is_half, graph = self.options.precision == "fp16", self.library.graph
        has_products = any(name in node.op for node in graph.nodes for name in _PRODUCTS)
        integers = self.library.has_integer_layers
        cpus = variants_of(plain, integers=integers, halves=is_half and has_products)
        if system.name == "x86_64" and not (integers or is_half):
            cpus = [plain]  # Android's emulator, for which more code is not worth its size.
        left_out: dict[str, str] = {}
        cpus = self._runnable(system, cpus, left_out)
        halves = [cpu for cpu in cpus if cpu.computes_in_half]
        if halves and (objection := self._try_half(system, cpus[0], halves[0])):
            left_out |= {cpu.name: objection for cpu in halves}
            cpus = variants_of(plain, integers=integers, halves=False)
            cpus = self._runnable(system, cpus, left_out)
        toolchain = Toolchain(system, self.job.scratch / system.name, ndk)
        return Built(self._build(cpus if cpus[1:] else [plain], toolchain, path), left_out)

    def twin(self, system: str, cpu: Cpu) -> Program:
        """Build the same schedules for this machine, where the check can give them every row."""
        folder = twin_folder(self.job.scratch, system, cpu.computes_in_half)
        toolchain = Toolchain(host_platform(), self.job.scratch / f"twin-{folder.name}")
        name = self.library.interface.name
        file = Path(android_library(name, system, self._runtime)).name
        cpus = [replace(cpu, computes_in_half=False), cpu] if cpu.computes_in_half else [cpu]
        return self._build([twin_cpu(own) for own in cpus], toolchain, folder / file)

    @property
    def _runtime(self) -> str:
        return self.options.runtime if isinstance(self.options, AndroidOptions) else "standalone"

    def _runnable(
        self, system: Platform, cpus: Sequence[Cpu], left_out: dict[str, str]
    ) -> list[Cpu]:
        """The first stays in any case, since a twin can stand in for it."""
        kept = [cpus[0]]
        for cpu in cpus[1:]:
            needs = set(cpu.needs) - set(cpus[0].needs)
            if find_launcher(system.name, self.library.graph.flops, needs):
                kept.append(cpu)
            elif find_launcher(system.name, 0, needs):
                left_out[cpu.name] = "the model is too large to check under qemu"
            else:
                left_out[cpu.name] = "neither this machine's CPU nor a qemu here can run it"
        return kept

    def _try_half(self, system: Platform, plain: Cpu, half: Cpu) -> str | None:
        """Return what speaks against float16 arithmetic. If nothing does, both twins stay."""
        job = self.job
        self.twin(system.name, plain)
        program = self.twin(system.name, half)
        converted = self.library.converted(program, {"runtime": self._runtime})
        manifest: dict[str, Any] = converted.model_dump(mode="json")
        manifest["calling"] = job.calling.model_dump()
        runners = (twin_runner(job.scratch, manifest, system.name, own) for own in (True, False))
        if objection := objection_to_half(job, manifest, *runners):
            for in_half in (False, True):
                shutil.rmtree(twin_folder(job.scratch, system.name, in_half))
        return objection

    def _build(
        self, cpus: Sequence[Cpu], toolchain: Toolchain, path: Path, best_only: bool = False
    ) -> Program:
        """Compile, link and inspect one library."""
        library, options, interface = self.library, self.options, self.library.interface
        name = graph_name(interface.name) if library.front.is_needed else interface.name
        program = compile_graph(
            library.graph,
            cpus if cpus[1:] else cpus[0],
            name,
            toolchain.work,
            winograd=options.winograd and options.precision == "fp32",
            half=options.precision == "fp16",
            batched=interface.rows > 0,
            block=library.block,
            best_only=best_only,
        )
        objects = toolchain.compile_program(program)
        if library.front.is_needed:
            objects += compile_front(library.front, interface, toolchain, library.block_rows)
        if self._runtime == "relax":
            relax.link_module(interface, objects, cpus[0], toolchain, path)
            return program
        if interface.text:
            objects += compile_text(interface, toolchain)
        if interface.frames:
            objects += compile_frames(interface, toolchain)
        exports = interface.c_symbols
        if toolchain.platform.is_android:
            objects.append(compile_jni(interface, toolchain))
            exports += interface.jni_symbols
        toolchain.link_library(objects, path, exports)
        require_fit(path, toolchain.platform, exports)
        return program
