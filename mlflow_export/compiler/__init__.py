"""The code generator: an ONNX graph in, TVM-compiled kernels and their C driver out.

    reading -> lowering -> fusion -> kernels -> memory -> program

docs/compiler.md describes each stage. TVM is imported by the first call that needs it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from mlflow_export.compiler.cpu import Cpu, android_cpu, host_cpu, linux_cpu, twin_cpu, variants_of
from mlflow_export.compiler.graph import Graph
from mlflow_export.compiler.program import Batching, Program, Variant, write_program
from mlflow_export.records.manifest import TensorSpec

__all__ = [
    "Cpu",
    "Graph",
    "Program",
    "android_cpu",
    "compile_graph",
    "host_cpu",
    "linux_cpu",
    "load_graph",
    "twin_cpu",
    "variants_of",
]


def load_graph(onnx_path: Path, inputs: Sequence[TensorSpec], bound: int | None = None) -> Graph:
    """Read a model for the static shapes of `inputs`: constants folded, control flow unrolled.

    `bound` limits the sizes that depend on values; by default each gets the most that it can be.
    """
    from mlflow_export.compiler.lowering import OPERATORS
    from mlflow_export.compiler.reading.model import read_model
    from mlflow_export.compiler.strides import without_unread_pixels

    return without_unread_pixels(read_model(onnx_path, inputs, OPERATORS, bound))


def compile_graph(
    graph: Graph,
    cpu: Cpu | Sequence[Cpu],
    name: str,
    directory: Path,
    *,
    winograd: bool = True,
    half: bool = False,
    batched: bool = False,
    block: Graph | None = None,
    best_only: bool = False,
) -> Program:
    """Write into `directory` what defines `<name>_create`, `<name>_run` and `<name>_destroy`.

    Several processors, the plainest first, give a variant each, and `create` takes the last that
    can run. One whose extensions change no kernel is dropped. `best_only` keeps only the last of
    those that remain.
    `winograd=False` keeps every convolution direct: slower, smaller, and rounded as the source is.
    `half` stores in float16 the weights that lose nothing by it.
    `batched` adds `<name>_run_batch`, for a graph with `rows`, which must be independent. `block`
    is the same model for more rows, which that function then uses.
    """
    from mlflow_export.compiler.fusion import fuse
    from mlflow_export.compiler.kernels import Kernels, fingerprint
    from mlflow_export.compiler.lowering import lower
    from mlflow_export.compiler.operations import Operation
    from mlflow_export.compiler.winograd import added_bytes

    directory.mkdir(parents=True, exist_ok=True)
    kernels, variants, grown = Kernels(), [], 0
    plans: list[tuple[Cpu, Hashable, list[Operation], list[Operation]]] = []
    for own in [cpu] if isinstance(cpu, Cpu) else cpu:
        operations = fuse(lower(graph, own, winograd=winograd, half=half))
        of_block = [] if block is None else fuse(lower(block, own, winograd=False, half=half))
        code = None if isinstance(cpu, Cpu) else fingerprint([*operations, *of_block], own)
        if not any(
            code == seen and set(plain.needs) <= set(own.needs) for plain, seen, *_ in plans
        ):
            plans.append((own, code, operations, of_block))
    for own, _, operations, of_block in plans[-1:] if best_only else plans:
        variants.append(Variant(own, kernels.steps(operations, own), kernels.steps(of_block, own)))
        grown = max(grown, added_bytes(operations))
    batching = None
    if batched:
        assert graph.rows is not None
        batching = Batching(
            rows=graph.rows,
            input_bytes=tuple(tensor.bytes // graph.rows for tensor in graph.sources),
            output_bytes=tuple(tensor.bytes // graph.rows for tensor in graph.results),
            block_rows=(block.rows or 0) if block else 0,
        )
    program = write_program(variants, kernels.write(directory), directory, name, batching)
    return replace(program, winograd_bytes=grown)
