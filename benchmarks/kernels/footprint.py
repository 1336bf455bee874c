"""Compile time, size, working memory, and time to the first answer beside ONNX Runtime's.

python -m benchmarks.kernels.footprint [MODEL...]
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

import tvm  # noqa: F401  Its import is not part of a model's compile time.

from benchmarks.kernels.library import CPUS, Caller, build
from benchmarks.kernels.models import TUNED, inputs_for, model_path
from benchmarks.kernels.peers import onnx_runtime
from benchmarks.kernels.timing import once
from mlflow_export.compiler.fusion import fuse
from mlflow_export.compiler.lowering import lower
from mlflow_export.compiler.operations import Winograd


def winograd_extra_bytes(graph) -> int:
    """What the transformed weights take beyond the 3x3 ones."""
    layers = [x for x in fuse(lower(graph, CPUS["host"], winograd=True)) if isinstance(x, Winograd)]
    return sum(4 * (x.weights.size - 9 * x.x.shape[-1] * x.columns) for x in layers)


def row(name: str, folder: Path) -> list[str]:
    path = model_path(name)
    feeds = inputs_for(path)
    built = build(path, feeds, CPUS["host"], folder)
    constants = {t for node in built.graph.nodes for t in node.inputs if t and t.data is not None}
    weights = sum(tensor.data.nbytes for tensor in constants)
    size, extra = built.library.stat().st_size, winograd_extra_bytes(built.graph)
    ours, theirs = [], []
    for trial in range(5):
        # A new file is loaded afresh. Like the ONNX file, it is in the page cache.
        (copy := folder / f"lib{trial}.so").write_bytes(built.library.read_bytes())
        ours.append(once(lambda copy=copy: Caller(copy, built.graph, feeds, 1)()))
        theirs.append(once(lambda: onnx_runtime(path, feeds, 1)()))
    megabytes = [weights, extra, size - weights - extra, built.program.arena_bytes]
    return [
        name,
        f"{built.seconds:.1f}",
        *(f"{value / 1e6:.2f}" for value in megabytes),
        *(f"{statistics.median(times):.0f}" for times in (ours, theirs)),
    ]


def main() -> None:
    print(
        "| model | compile, s | weights, MB | Winograd adds | all else adds | working memory "
        "| first answer, ms | ONNX Runtime's |\n|---|---|---|---|---|---|---|---|"
    )
    for name in sys.argv[1:] or TUNED:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(row(name, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
