"""Compile a job's graph into a library for Linux, or into libraries for Android."""

from __future__ import annotations

import json
import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from mlflow_export.compiler import Program, android_cpu, linux_cpu
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.jobs.library_name import android_library
from mlflow_export.jobs.target_options import AndroidOptions, LinuxOptions, TvmOptions
from mlflow_export.runtime.runner import Runner
from mlflow_export.targets.tvm.android.aar import write_aar
from mlflow_export.targets.tvm.android.emulation import find_launcher, install_advice
from mlflow_export.targets.tvm.android.runners import android_runners, twin_folder
from mlflow_export.targets.tvm.android.sizes import with_sizes
from mlflow_export.targets.tvm.building import Builder, Built
from mlflow_export.targets.tvm.importing import import_tvm
from mlflow_export.targets.tvm.interface import Interface, write_header
from mlflow_export.targets.tvm.library import Library, plan_library
from mlflow_export.targets.tvm.platforms import ANDROID, LINUX, host_platform
from mlflow_export.targets.tvm.precision import with_precision
from mlflow_export.targets.tvm.runners import linux_runners
from mlflow_export.targets.tvm.toolchain import find_ndk_compiler
from mlflow_export.targets.tvm.variants import described
from mlflow_export.targets.tvm.winograd_accuracy import is_accurate, uses_winograd

_Options = TypeVar("_Options", bound=TvmOptions)


def convert_host(job: ConvertJob) -> Converted:
    """Write the `tvm` target's files."""

    def open_runner(manifest: Mapping[str, Any]) -> Runner:
        return linux_runners(job.folder, manifest, job.scratch, None)[0]

    options = LinuxOptions.model_validate(job.options)
    return with_precision(job, lambda own: _convert(own, options, "tvm", _write_linux, open_runner))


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
    write: Callable[[ConvertJob, _Options, Library], tuple[Converted, Sequence[Program]]],
    open_runner: Callable[[Mapping[str, Any]], Runner],
) -> Converted:
    library = plan_library(job, options, target)
    host_platform()  # which refuses a machine that cannot check
    import_tvm()
    converted, programs = write(job, options, library)
    if not any(map(uses_winograd, programs)) or is_accurate(job, converted, open_runner):
        return converted
    converted, _ = write(job, options.model_copy(update={"winograd": False}), library)
    warning = (
        "Winograd convolutions came too near the tolerance, so the library has direct ones, which "
        f"are slower. --set {target}.winograd=false skips the attempt."
    )
    return converted.model_copy(update={"warnings": (*converted.warnings, warning)})


def _write_linux(
    job: ConvertJob, options: LinuxOptions, library: Library
) -> tuple[Converted, list[Program]]:
    builder, interface = Builder(job, options, library), library.interface
    path = job.folder / f"lib{interface.name}.so"
    write_header(interface, job.folder / "include")
    _write_labels(interface, job.folder)
    if (system := options.platform) == "host":
        cpu = (program := builder.for_host(path)).variants[0].cpu
        details = {"machine": platform.machine(), "cpu": cpu.model, "cpu_features": list(cpu.needs)}
        return library.converted(program, details), [program]
    machine = system.removeprefix("linux-")
    built = builder.for_system(LINUX[system], linux_cpu(machine), path, None)
    twins = [] if machine == platform.machine() else [system]
    converted = _finish(builder, {system: built}, twins, {"platform": system, "machine": machine})
    return converted, [built.program]


def _write_android(
    job: ConvertJob, options: AndroidOptions, library: Library
) -> tuple[Converted, list[Program]]:
    builder, ndk, interface = Builder(job, options, library), find_ndk_compiler(), library.interface
    libraries: dict[str, Path] = {
        abi: job.folder / android_library(interface.name, abi, options.runtime)
        for abi in options.abis
    }
    built = {
        abi: builder.for_system(ANDROID[abi], android_cpu(abi), path, ndk)
        for abi, path in libraries.items()
    }
    _write_labels(interface, job.folder)
    if options.runtime == "standalone":
        write_header(interface, job.folder / "include")
        aar = job.folder / f"{interface.name}.aar"
        write_aar(aar, interface, libraries, job.metadata, library.text.asset)
    details = {"abis": options.abis, "runtime": options.runtime, "ndk": ndk is not None}
    converted = _finish(builder, built, _twin_abis(options), details)
    programs = [own.program for own in built.values()]
    return with_sizes(converted, libraries, programs), programs[:1]


def _finish(
    builder: Builder, built: Mapping[str, Built], twins: Sequence[str], details: dict[str, Any]
) -> Converted:
    """Build the twins that the check needs, and say what each library has and lacks."""
    library, scratch = builder.library, builder.job.scratch
    not_runnable = [name for name in built if find_launcher(name, library.graph.flops) is None]
    for name in not_runnable or twins:
        if not twin_folder(scratch, name, in_half=True).is_dir():  # Its trial has built both.
            builder.twin(name, built[name].cpus[0])
    warnings = [_twin_warning(not_runnable)] if not_runnable else []
    details = details | {"variants": {name: described(own.cpus) for name, own in built.items()}}
    if left_out := {name: own.left_out for name, own in built.items() if own.left_out}:
        details["left_out"] = left_out
    for name, reasons in left_out.items():
        warnings += [
            f"The library for {name} has no kernels for "
            f"{' or '.join(own for own in reasons if reasons[own] == reason)}, so such CPUs run "
            f"slower ones: {reason}."
            for reason in dict.fromkeys(reasons.values())
        ]
    return library.converted(next(iter(built.values())).program, details, warnings)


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
