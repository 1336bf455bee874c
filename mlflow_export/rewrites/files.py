"""Reading and writing ONNX files without holding their weights in memory."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

# Protocol Buffers stop at 2 GiB; the margin is for the graph itself.
_SINGLE_FILE_LIMIT = (1 << 31) - (64 << 20)
_INLINE_LIMIT = 64 << 20


def weight_bytes(model: ir.Model) -> int:
    return sum(
        value.const_value.nbytes
        for graph in model.graphs()
        for value in graph.initializers.values()
        if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING
    )


def save_final(model: ir.Model, path: Path) -> None:
    """Write one file where that is possible, and else the weights to `<name>.data` beside it."""
    _save(model, path, _SINGLE_FILE_LIMIT)


def save_working(model: ir.Model, path: Path) -> None:
    """Write a file for a later step. Large weights go beside it, where that step can map them."""
    _save(model, path, _INLINE_LIMIT)


def _save(model: ir.Model, path: Path, inline_limit: int) -> None:
    if weight_bytes(model) > inline_limit:
        ir.save(model, path, external_data=f"{path.name}.data", size_threshold_bytes=1024)
    else:
        ir.save(ir.external_data.load_to_model(model), path)
