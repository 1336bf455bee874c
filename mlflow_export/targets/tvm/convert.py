"""Compile a job's graph into a library for this machine, or into libraries for Android."""

from __future__ import annotations

import json
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mlflow_export.compiler import (
    Cpu,
    Program,
    android_cpu,
    compile_graph,
    host_cpu,
    twin_cpu,
)
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.jobs.library_name import android_library
from mlflow_export.jobs.target_options import AndroidOptions, LinuxOptions, TvmOptions
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.targets.tvm.android import relax
from mlflow_export.targets.tvm.android.aar import write_aar
from mlflow_export.targets.tvm.android.elf_check import require_fit
from mlflow_export.targets.tvm.android.emulation import find_launcher, install_advice
from mlflow_export.targets.tvm.android.runners import android_runners, twin_folder
from mlflow_export.targets.tvm.android.sizes import with_sizes
from mlflow_export.targets.tvm.front import compile_front, graph_name
from mlflow_export.targets.tvm.importing import import_tvm
from mlflow_export.targets.tvm.interface import Interface, compile_jni, write_header
from mlflow_export.targets.tvm.library import Library, plan_library
from mlflow_export.targets.tvm.platforms import ANDROID, host_platform
from mlflow_export.targets.tvm.precision import with_precision
from mlflow_export.targets.tvm.toolchain import Toolchain, find_ndk_compiler
from mlflow_export.targets.tvm.winograd_accuracy import is_accurate, uses_winograd

_Options = TypeVar("_Options", bound=TvmOptions)


def convert_host(job: ConvertJob) -> Converted:
    """Write the `tvm` target's files."""
    options, open_runner = LinuxOptions.model_validate(job.options), partial(TvmRunner, job.folder)
    return with_precision(job, lambda own: _convert(own, options, "tvm", _write_host, open_runner))


def convert_android(job: ConvertJob) -> Converted:
    """Write the `android` target's files, and the host twins that its check needs."""

    def open_runner(manifest: Mapping[str, Any]) -> Runner:
        return android_runners(job.folder, manifest, job.scratch, None)[0]

    options = AndroidOptions.model_validate(job.options)
    return with_precision(
        job, lambda own: _convert(own, options, "android", _write_android, open_runner)
    )


def _convert(
    job: ConvertJob,
    options: _Options,
    target: str,
    write: Callable[[ConvertJob, _Options, Library], tuple[Converted, Program]],
    open_runner: Callable[[Mapping[str, Any]], Runner],
) -> Converted:
    library = plan_library(job, options, target)
    import_tvm()
    converted, program = write(job, options, library)
    if not uses_winograd(program) or is_accurate(job, converted, open_runner):
        return converted
    converted, _ = write(job, options.model_copy(update={"winograd": False}), library)
    warning = (
        "Winograd convolutions came too near the tolerance, so the library has direct ones, which "
        f"are slower. --set {target}.winograd=false skips the attempt."
    )
    return converted.model_copy(update={"warnings": (*converted.warnings, warning)})


def _write_host(
    job: ConvertJob, options: TvmOptions, library: Library
) -> tuple[Converted, Program]:
    cpu, toolchain = host_cpu(), Toolchain(host_platform(), job.scratch / "host")
    interface = library.interface
    program = _build(library, options, cpu, toolchain, job.folder / f"lib{interface.name}.so")
    write_header(interface, job.folder / "include")
    _write_labels(interface, job.folder)
    details = {"machine": platform.machine(), "cpu": cpu.model, "cpu_features": list(cpu.features)}
    return _converted(library, program, details), program


def _write_android(
    job: ConvertJob, options: AndroidOptions, library: Library
) -> tuple[Converted, Program]:
    host, ndk, interface = host_platform(), find_ndk_compiler(), library.interface
    libraries: dict[str, Path] = {
        abi: job.folder / android_library(interface.name, abi, options.runtime)
        for abi in options.abis
    }
    programs = []
    for abi, path in libraries.items():
        toolchain = Toolchain(ANDROID[abi], job.scratch / abi, ndk)
        programs.append(_build(library, options, android_cpu(abi), toolchain, path))

    not_runnable = [abi for abi in libraries if find_launcher(abi, library.graph.flops) is None]
    for abi in not_runnable or _twin_abis(options):
        twin = twin_folder(job.scratch, abi) / libraries[abi].name
        toolchain = Toolchain(host, job.scratch / f"twin-{abi}")
        _build(library, options, twin_cpu(abi), toolchain, twin)

    _write_labels(interface, job.folder)
    if options.runtime == "standalone":
        write_header(interface, job.folder / "include")
        write_aar(job.folder / f"{interface.name}.aar", interface, libraries, job.metadata)
    details = {"abis": options.abis, "runtime": options.runtime, "ndk": ndk is not None}
    warnings = [_twin_warning(not_runnable)] if not_runnable else []
    converted = _converted(library, programs[0], details, warnings)
    return with_sizes(converted, libraries, programs), programs[0]


def _build(
    library: Library,
    options: TvmOptions,
    cpu: Cpu,
    toolchain: Toolchain,
    path: Path,
) -> Program:
    """Compile, link and inspect one library."""
    interface = library.interface
    name = graph_name(interface.name) if library.front.is_needed else interface.name
    program = compile_graph(
        library.graph,
        cpu,
        name,
        toolchain.work,
        winograd=options.winograd and options.precision == "fp32",
        half=options.precision == "fp16",
        batched=interface.rows > 0,
        block=library.block,
    )
    objects = toolchain.compile_program(program)
    if library.front.is_needed:
        objects += compile_front(library.front, interface, toolchain, library.block_rows)
    if isinstance(options, AndroidOptions) and options.runtime == "relax":
        relax.link_module(interface, objects, cpu, toolchain, path)
        return program
    exports = interface.c_symbols
    if toolchain.platform.is_android:
        objects.append(compile_jni(interface, toolchain))
        exports += interface.jni_symbols
    toolchain.link_library(objects, path, exports)
    require_fit(path, toolchain.platform, exports)
    return program


def _twin_abis(options: AndroidOptions) -> list[str]:
    """Return the one ABI whose twin gets every row, unless the published files do it all."""
    emulated = [abi for abi in options.abis if (run := find_launcher(abi)) and run.emulator]
    # Only a twin can run on TVM's runtime here.
    return [*(emulated or (options.abis if options.runtime == "relax" else ()))][:1]


def _twin_warning(abis: list[str]) -> str:
    missing = [abi for abi in abis if find_launcher(abi) is None]
    too_slow = "Under qemu it would take many minutes; `mlflow-export verify` runs it all the same."
    return (
        f"The library for {', '.join(abis)} was not run, so the check ran the same graph built "
        f"for this machine. {install_advice(missing) if missing else too_slow}"
    )


def _write_labels(interface: Interface, folder: Path) -> None:
    text = json.dumps(interface.labels, indent=2)
    (folder / "labels.json").write_text(text + "\n", "utf-8")


def _converted(
    library: Library,
    program: Program,
    details: dict[str, Any],
    warnings: Sequence[str] = (),
) -> Converted:
    interface = library.interface
    sizes = {"arena_bytes": program.arena_bytes, "weight_bytes": program.weight_bytes}
    unlisted = [
        f"Output '{spec.name}' has other labels than labels.json; they are in export.json."
        for spec in interface.outputs
        if spec.categories and spec.categories != interface.labels and not spec.echoes
    ]
    unlisted += [
        f"Output '{spec.name}' repeats a string of the input. The pyfunc returns that string, and "
        "C and Java an index; see `echoes` in export.json."
        for spec in interface.outputs
        if spec.echoes
    ]
    if interface.rows:
        details = details | {
            "run_batch": {"block": library.block_rows, "bytes": program.batch_bytes}
        }
    return Converted(
        inputs=interface.inputs,
        outputs=interface.outputs,
        graph_inputs=library.graph_inputs,
        guards=library.front.guards,
        details={"name": interface.name, **details, "flops": library.graph.flops, **sizes},
        metrics={**sizes},
        warnings=(*warnings, *unlisted),
    )
