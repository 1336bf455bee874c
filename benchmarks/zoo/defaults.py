"""What each converter's documented call gives for a member of the zoo, with no options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

from benchmarks.zoo.entry import Trained
from benchmarks.zoo.judge import wanted, wrong_rows
from mlflow_export.runtime.onnx_runner import open_session

Run = Callable[[list[np.ndarray]], Sequence[Any]]
_NETWORKS = ("pytorch", "tensorflow")


def _arrays(trained: Trained, rows: Any) -> list[np.ndarray]:
    if trained.flavor in _NETWORKS:
        return list(rows.values()) if isinstance(rows, dict) else [rows]
    if not isinstance(rows, pd.DataFrame):
        return [rows.astype(object if trained.has_strings else np.float32)]
    if "columntransformer" not in getattr(trained.model, "named_steps", {}):
        return [rows.to_numpy(np.float32)]
    kinds = {"f": np.float32, "i": np.int64, "b": np.int64}
    return [
        column.to_numpy(kinds[column.dtype.kind])[:, None]
        if column.dtype.kind in kinds
        else column.fillna("").to_numpy(object)[:, None]
        for _, column in rows.items()
    ]


def _convert(trained: Trained, path: Path) -> None:
    model, arrays = trained.model, _arrays(trained, trained.example)
    if trained.flavor == "pytorch":
        import torch

        torch.onnx.export(model, tuple(map(torch.from_numpy, arrays)), path, verbose=False)
    elif trained.flavor == "tensorflow":
        model.export(str(path), format="onnx", verbose=False)
    elif trained.flavor == "sklearn":
        import skl2onnx

        if len(arrays) == 1:
            onnx.save(skl2onnx.to_onnx(model, arrays[0][:1]), path)
        else:
            columns = zip(trained.example.columns, arrays, strict=True)
            onnx.save(skl2onnx.to_onnx(model, pd.DataFrame({n: a[:, 0] for n, a in columns})), path)
    else:
        import onnxmltools
        from onnxmltools.convert.common.data_types import FloatTensorType

        types = [("input", FloatTensorType([None, arrays[0].shape[1]]))]
        onnx.save(
            getattr(onnxmltools, f"convert_{trained.flavor}")(model, initial_types=types), path
        )


def _onnx_runtime(path: Path, _: list[np.ndarray]) -> Run:
    session = open_session(path)
    names = [given.name for given in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def _openvino(path: Path, _: list[np.ndarray]) -> Run:
    import openvino

    openvino.save_model(openvino.convert_model(path), xml := path.with_suffix(".xml"))
    model = openvino.Core().compile_model(xml, "CPU")
    return lambda arrays: model(arrays).to_tuple()


def _tvm(path: Path, batch: list[np.ndarray]) -> Run:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    proto = onnx.load(path)
    shapes = {i.name: list(a.shape) for i, a in zip(proto.graph.input, batch, strict=True)}
    module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(proto, shape_dict=shapes))
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        result = machine["main"](*(tvm.runtime.tensor(np.ascontiguousarray(a)) for a in arrays))
        return [result.numpy()] if hasattr(result, "numpy") else [part.numpy() for part in result]

    return run


def _judge(
    trained: Trained, open_runtime: Callable[[Path, list[np.ndarray]], Run], path: Path
) -> str:
    """Networks are run in batches of the example's size, which the default call may fix."""
    arrays, want = _arrays(trained, trained.fresh), wanted(trained)
    size = (
        len(_arrays(trained, trained.example)[0]) if trained.flavor in _NETWORKS else len(want[0])
    )
    starts = range(0, len(want[0]) - size + 1, size)
    run = open_runtime(path, [array[:size] for array in arrays])
    calls = [run([array[start : start + size] for array in arrays]) for start in starts]
    got = [np.concatenate([_plain(part) for part in parts]) for parts in zip(*calls, strict=True)]
    want = [part[: size * len(starts)] for part in want]
    if len(want) == 1 and len(got) == 2:  # a label and scores, where the source has one of them
        got = (
            [got[0]]
            if want[0].dtype.kind != "f"
            else [got[1][:, -(want[0].size // len(want[0])) :]]
        )
    if len(got) == 2 and want[1].ndim == 1 and got[1].ndim == 2:
        got[1] = got[1][:, -1]
    if len(got) == 2 and len(want) > 2:
        got = [got[0], *got[1]]
    return "wrong" if wrong_rows(got, want) else "right"


def _plain(output: Any) -> np.ndarray:
    is_zipmap = isinstance(output, list) and isinstance(output[0], dict)
    return np.array([list(row.values()) for row in output]) if is_zipmap else np.asarray(output)


def default_cells(trained: Trained, work: Path) -> dict[str, str]:
    """`right`, `wrong` or `fails` for each runtime. transformers has no ONNX export of its own."""
    if trained.flavor == "transformers":
        return {}
    runtimes = {"onnx": _onnx_runtime} | (
        {} if trained.has_strings else {"openvino": _openvino, "tvm": _tvm}
    )
    cells = dict.fromkeys(runtimes, "fails")
    try:
        _convert(trained, path := work / "default.onnx")
    except Exception:
        return cells
    for name, open_runtime in runtimes.items():
        try:
            cells[name] = _judge(trained, open_runtime, path)
        except Exception as error:
            print(f"The default call for {name} fails: {str(error)[:200]}")
    return cells
