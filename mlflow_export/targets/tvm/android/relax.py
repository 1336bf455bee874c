"""`android.runtime=relax`: a module for TVM's runtime, whose `main` calls our compiled graph.

TVM's own CPU build has no schedules and is some fifty times slower, so the Relax function is one
call into the same kernels that the standalone library has.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow_export.compiler.program import DRIVER
from mlflow_export.jobs.library_name import RELAX_LIBRARY
from mlflow_export.runtime.c_interface import dense_input, output_buffers, trimmed
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.targets.tvm.android.elf_check import require_fit
from mlflow_export.targets.tvm.importing import import_tvm
from mlflow_export.targets.tvm.interface import Interface, render
from mlflow_export.targets.tvm.toolchain import Toolchain

if TYPE_CHECKING:
    from mlflow_export.compiler import Cpu

_ENTRY = "mlx_relax_run"
_RAISER = "TVMFFIErrorSetRaisedFromCStrParts"
_EXPORTS = ("__tvm_ffi__library_bin", "__tvm_ffi_graph")


def link_module(
    interface: Interface, objects: Sequence[Path], cpu: Cpu, toolchain: Toolchain, output: Path
) -> None:
    """Link `objects`, which define the C interface, into a library that the Relax VM runs."""
    bridge = toolchain.work / "bridge.c"
    bridge.write_text(render("relax/bridge.c.j2", entry=_ENTRY, raiser=_RAISER, **vars(interface)))
    linked = [*objects, toolchain.compile(bridge, [DRIVER])]
    tvm = import_tvm()
    tvm.compile(_module(interface), tvm.target.Target(cpu.tvm_target())).export_library(
        str(output),
        fcompile=lambda _, files: linked.extend(map(Path, files)),
        workspace_dir=str(toolchain.work),
    )
    # The C interface stays visible, so that the file can be run where TVM's runtime is missing.
    exports = (*_EXPORTS, *interface.c_symbols)
    toolchain.link_library(linked, output, exports, wrap=[_RAISER])
    require_fit(output, toolchain.platform, exports, optional_imports=[_RAISER])


class RelaxRunner(Runner):
    """Runs a module built for this machine on TVM's own runtime, as an app would."""

    computes_features = True

    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        self._tvm = tvm = import_tvm()
        self._inputs, self._outputs = manifest["inputs"], manifest["outputs"]
        module = tvm.runtime.load_module(str(folder / RELAX_LIBRARY))
        self._machine = tvm.relax.VirtualMachine(module, tvm.cpu())

    def run(self, inputs: Tensors) -> Tensors:
        arrays = (dense_input(inputs[spec["name"]], spec) for spec in self._inputs)
        result = self._machine["main"](*map(self._tvm.runtime.tensor, arrays))
        results = result if len(output_buffers(self._outputs)) > 1 else [result]
        return trimmed(self._outputs, [value.numpy() for value in results])


def _module(interface: Interface) -> Any:
    """Return a module whose `main` takes the inputs and returns the output, or a tuple of them."""
    tvm = import_tvm()
    relax, tir, text = tvm.relax, tvm.tirx, tvm.ir.StringImm

    def call(inputs: list[Any], outputs: list[Any]) -> Any:
        status = tir.call_extern("int32", _ENTRY, *(buffer.data for buffer in inputs + outputs))
        message = "The model failed: an input's index or value is out of range, or memory ran out."
        # The class tirx.AssertStmt passes its arguments on in the wrong order, and raises.
        assertion = tvm.get_global_func("tirx.AssertStmt")
        return assertion(status == 0, text("RuntimeError"), [text(message)], None)

    def graph(*inputs: Any) -> Any:
        shapes = [spec.shape for spec in interface.outputs]
        return tvm.te.extern(shapes, list(inputs), call, dtype=[s.dtype for s in interface.outputs])

    parameters = [
        relax.Var(f"input_{index}", relax.TensorType(list(spec.shape), spec.dtype))
        for index, spec in enumerate(interface.inputs)
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit_te(graph, *parameters))
    return builder.get()
