"""Decides what goes in a library: the graph, what its callers see, and the front between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow_export.compiler import Graph, Program, load_graph
from mlflow_export.errors import ExportError, UnsupportedError
from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.graphs.onnx.packing import with_packed_inputs
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.jobs.library_name import default_name
from mlflow_export.jobs.target_options import AndroidOptions, TvmOptions
from mlflow_export.records.manifest import DYNAMIC, GraphInput, TensorSpec
from mlflow_export.runtime.guards import GUARD_OUTPUT
from mlflow_export.samples.edges import read_edges
from mlflow_export.targets.packing import as_asked, graph_inputs_as_asked
from mlflow_export.targets.tvm.frames.plan import plan_frames
from mlflow_export.targets.tvm.front import Front
from mlflow_export.targets.tvm.interface import Interface
from mlflow_export.targets.tvm.text.plan import TextPlan, plan_text

_BLOCKS = ((256, 16 << 10), (128, 128 << 10))
"""The rows of a block, and the most bytes that a tensor may then have for each row."""
_MOST_REPACKED_BYTES = 1 << 20
_OF_INTEGER_LAYERS = ("uantize", "Integer", "QLinear")
"""Parts of their operators' names."""


@dataclass(frozen=True)
class Library:
    graph: Graph
    interface: Interface
    front: Front
    graph_inputs: tuple[GraphInput, ...] | None
    """As in the manifest. The library computes them itself, so no loader does."""
    block: Graph | None
    """The same graph for many rows, with which `run_batch` lets trees work across rows."""
    text: TextPlan

    @property
    def block_rows(self) -> int:
        return (self.block.rows or 0) if self.block else 0

    @property
    def has_integer_layers(self) -> bool:
        """Whether the compiler may find layers that it computes in 8 bits."""
        return any(word in node.op for node in self.graph.nodes for word in _OF_INTEGER_LAYERS)

    def converted(
        self, program: Program, details: dict[str, Any], warnings: Sequence[str] = ()
    ) -> Converted:
        """Describe a library that was built from this."""
        interface = self.interface
        sizes = {"arena_bytes": program.arena_bytes, "weight_bytes": program.weight_bytes}
        unlisted = [
            f"Output '{spec.name}' has other labels than labels.json; they are in export.json."
            for spec in interface.outputs
            if spec.categories and spec.categories != interface.labels and not spec.echoes
        ]
        unlisted += [
            f"Output '{spec.name}' repeats a string of the input. The pyfunc returns that string, "
            "and C and Java an index; see `echoes` in export.json."
            for spec in interface.outputs
            if spec.echoes
        ]
        if interface.frames:
            details = details | {"frames": interface.frames.model_dump(mode="json")}
        if interface.rows:
            details = details | {
                "run_batch": {"block": self.block_rows, "bytes": program.batch_bytes}
            }
        if interface.text:
            details = details | {"text": {"max_tokens": interface.text.max_tokens}}
        return Converted(
            inputs=interface.inputs,
            outputs=_as_returned(interface.outputs, self.graph),
            graph_inputs=self.graph_inputs,
            guards=self.front.guards,
            details={"name": interface.name, **details, "flops": self.graph.flops, **sizes},
            metrics={**sizes},
            notes=self.text.notes,
            warnings=(*warnings, *unlisted),
        )


def plan_library(job: ConvertJob, options: TvmOptions, target: str) -> Library:
    assert job.onnx is not None
    lowered = to_tensor_graph(job.onnx, job.scratch, inputs=job.inputs, whole_trees=True)
    columns = [spec for spec in job.inputs if spec.name not in lowered.dropped]
    _require_fixed_shapes(columns, target)
    if is_relax := isinstance(options, AndroidOptions) and options.runtime == "relax":
        _require_no_strings(columns)
    inputs = as_asked(job, columns)
    made = graph_inputs_as_asked(job, inputs, lowered.graph_inputs)
    taken = made or inputs
    path = with_packed_inputs(lowered.path, taken, job.scratch)
    graph = load_graph(path, taken, options.bound)
    if job.calling.batched:
        _require_own_rows(graph, target)
    compiled = _as_compiled(graph.inputs, taken)
    inputs = inputs if made else compiled
    front = Front(
        inputs, tuple(GraphInput(**dict(s)) for s in compiled), lowered.guards, job.rejected
    )
    own = _as_compiled(graph.outputs, lowered.labelled(job.outputs))
    outputs = tuple(
        spec.model_copy(update={"bound": spec.shape, "count": graph.counts[spec.name][0]})
        if spec.name in graph.counts
        else spec
        for spec in own
        if spec.name != GUARD_OUTPUT
    )
    categories = next((s.categories for s in outputs if s.categories and not s.echoes), None)
    has_rows = job.calling.batched and all(spec.shape[:1] == (graph.rows,) for spec in inputs)
    has_rows = has_rows and not is_relax and not read_edges(job.cases).rows_interact
    rows = (graph.rows or 0) if has_rows else 0
    interface = Interface(
        name=options.name or default_name(job.name),
        inputs=inputs,
        outputs=outputs,
        labels=categories or tuple(map(str, job.metadata.get("labels") or ())),
        gives_reasons=front.is_needed,
        rows=rows,
    )
    if isinstance(options, AndroidOptions):
        interface = replace(interface, frames=plan_frames(options.frames, interface, job.metadata))
    block = _block(path, graph, rows, options.bound) if rows and lowered.has_free_batch else None
    has_assets = isinstance(options, AndroidOptions)
    text = TextPlan() if is_relax else plan_text(job, interface, has_assets)
    return Library(graph, replace(interface, text=text.text), front, made, block, text)


def _block(path: Path, graph: Graph, rows: int, bound: int | None) -> Graph | None:
    if not graph.has_trees:
        return None
    # A product's weights are packed for its number of rows, and so may be stored twice.
    products = [
        node for node in graph.nodes if node.op.startswith(("Conv", "Gemm", "MatMul", "Einsum"))
    ]
    weights = {t for node in products for t in node.inputs if t and t.data is not None}
    widest = max(tensor.bytes for node in graph.nodes for tensor in node.outputs) // rows
    size = next((size for size, most in _BLOCKS if widest <= most), 0)
    if size < 2 * rows or sum(tensor.bytes for tensor in weights) > _MOST_REPACKED_BYTES:
        return None

    def grown(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        return tuple(spec.model_copy(update={"shape": (size, *spec.shape[1:])}) for spec in specs)

    try:
        block = load_graph(path, grown(graph.inputs), bound)
    except ExportError:  # Something inside the graph fixes the batch.
        return None
    return block if block.outputs == grown(graph.outputs) else None


def _require_own_rows(graph: Graph, target: str) -> None:
    """A short call is filled up with copies of a row, whose answers could not be told apart."""
    name = next((name for name, (_, axes) in graph.counts.items() if 0 in axes), None)
    if name and any(spec.shape[:1] != (1,) for spec in graph.inputs):
        raise UnsupportedError(
            f"The number of rows of output '{name}' depends on the input's values, so a library "
            f"can take only one row in a call. Use --set {target}.batch=1."
        )


def _as_returned(buffers: Sequence[TensorSpec], graph: Graph) -> tuple[TensorSpec, ...]:
    """Return the outputs as the pyfunc gives them: trimmed, and without their counts."""

    def opened(spec: TensorSpec) -> TensorSpec:
        axes = graph.counts[spec.name][1] if spec.count else ()
        shape = tuple(DYNAMIC if axis in axes else size for axis, size in enumerate(spec.shape))
        return spec.model_copy(update={"shape": shape})

    counts = {spec.count for spec in buffers}
    return tuple(opened(spec) for spec in buffers if spec.name not in counts)


def _require_no_strings(inputs: Sequence[TensorSpec]) -> None:
    if name := next((spec.name for spec in inputs if spec.dtype == "string"), None):
        raise UnsupportedError(
            f"Input '{name}' is a string, which TVM's runtime has no tensor for.\n"
            "Leave out android.runtime=relax: the standalone library takes strings."
        )


def _require_fixed_shapes(inputs: Sequence[TensorSpec], target: str) -> None:
    if open_inputs := [spec for spec in inputs if DYNAMIC in spec.shape]:
        shapes = ",".join(
            f"{spec.name}:{'x'.join('N' if n == DYNAMIC else str(n) for n in spec.shape)}"
            for spec in open_inputs
        )
        names = ", ".join(f"'{spec.name}'" for spec in open_inputs)
        raise UnsupportedError(
            f"A library is compiled for one shape, and the model leaves a size of {names} open. "
            f"Give it with --set {target}.shapes={shapes}, with a number for each N."
        )


def _as_compiled(
    compiled: Sequence[TensorSpec], given: Sequence[TensorSpec]
) -> tuple[TensorSpec, ...]:
    """Return the job's specs in the library's order, with the library's types and shapes."""
    by_name = {spec.name: spec for spec in given}
    return tuple(
        by_name.get(spec.name, spec).model_copy(update={"dtype": spec.dtype, "shape": spec.shape})
        for spec in compiled
    )
