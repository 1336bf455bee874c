"""Writes `golden/rows.json`: calls of the export's own files, and the answers to expect."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlflow_export.comparison.boxes import has_boxes
from mlflow_export.comparison.compare import tied_values
from mlflow_export.comparison.scales import Scale, Scales, allowed_errors, magnitudes
from mlflow_export.records.golden_json import MOST_VALUES, ROWS_FILE, json_values
from mlflow_export.records.manifest import Manifest, Tolerance
from mlflow_export.routes import target_route
from mlflow_export.runtime.batching import take_rows
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.runtime.session import Session, dtype_name
from mlflow_export.samples.cases import Case

Tensor = dict[str, Any]
"""An entry of the file, whose `data` is still an array."""

_MOST_ROWS = 8
_FLIPPED_IN_8_BITS = 0.25  # the share of labels that `verify` lets another processor change


class _Tap(Runner):
    """Keeps what the loader passes to the files in one call, and what they return."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.computes_features = runner, runner.computes_features
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}

    def run(self, inputs: Tensors) -> Tensors:
        self.inputs = {name: inputs[name] for name in self._runner.input_names}
        self.outputs = self._runner.run(inputs)
        return self.outputs


def write_golden_rows(
    folder: Path,
    manifest: Manifest,
    runner: Runner,
    golden: Case,
    tolerance: Tolerance,
    scales: Scales,
) -> None:
    in_8_bits = manifest.precision == "int8" or manifest.source.quantized
    # The check compares these with the source's as a whole, and not value by value.
    is_own = in_8_bits or has_boxes(golden)
    tap = _Tap(runner)
    session = Session(tap, manifest.model_dump())
    calls = []
    for case in _in_calls(golden, manifest, runner.row_limit):
        try:
            session.run(case.inputs)
        except ValueError:  # a synthetic row is outside the export's limits
            continue
        outputs = []
        for name, own in tap.outputs.items():
            if is_own or name not in case.outputs:
                output = _own_answer(name, own, manifest, tolerance, scales, in_8_bits)
            else:
                output = _source_answer(name, own, case, tolerance, scales)
            outputs.append(output)
        inputs = [_tensor(name, array) for name, array in tap.inputs.items()]
        if runner.computes_features:
            inputs, outputs = _as_buffers(inputs, outputs, manifest)
        if not target_route(manifest.target).has_float64:
            outputs = [_without_float64_infinity(output) for output in outputs]
        calls.append({"inputs": inputs, "outputs": outputs})
    if not calls:
        return
    _store_values(folder, [t for call in calls for tensors in call.values() for t in tensors])
    content = {"format_version": 1, "answers_of": "export" if is_own else "source", "calls": calls}
    (folder / ROWS_FILE).write_text(json.dumps(content, separators=(",", ":"), allow_nan=False))


def _in_calls(golden: Case, manifest: Manifest, row_limit: int | None) -> list[Case]:
    """Rows from all over `golden`, in one or more calls of a size that the files take."""
    if not manifest.calling.batched:
        return [golden]
    values = sum(array.size for array in (*golden.inputs.values(), *golden.outputs.values()))
    rows = min(golden.rows, _MOST_ROWS, MOST_VALUES * golden.rows // max(values, 1))
    rows = max(1, min(rows, row_limit or rows))
    batch = manifest.inputs_by_column[0].shape[0]
    if batch < 1:
        batch = min(rows, manifest.calling.most_rows or rows)
    chosen = np.resize(np.arange(rows) * golden.rows // rows, (max(1, rows // batch), batch))
    fields = (golden.inputs, golden.outputs, golden.noise, golden.basis)
    return [Case(golden.origin, 0, *(take_rows(own, call) for own in fields)) for call in chosen]


def _tensor(name: str, array: np.ndarray, **more: float) -> Tensor:
    return {"name": name, "dtype": dtype_name(array), "shape": array.shape, **more, "data": array}


def _source_answer(
    name: str, own: np.ndarray, case: Case, tolerance: Tolerance, scales: Scales
) -> Tensor:
    """In the files' own type. `atol` is the largest that the check allows any of the values."""
    want, ties = case.outputs[name], tied_values(name, case, tolerance, scales)
    if own.dtype.kind != "f" or name not in scales:
        # The check has shown that these stand for the source's labels, except at ties.
        return _tensor(name, own, rtol=0, atol=0, may_differ=ties)
    allowed = allowed_errors(name, case, tolerance, scales[name])
    atol = float(magnitudes(allowed - tolerance.rtol * magnitudes(want)).max(initial=0))
    return _tensor(name, want.astype(own.dtype), rtol=tolerance.rtol, atol=atol, may_differ=ties)


def _own_answer(
    name: str,
    own: np.ndarray,
    manifest: Manifest,
    tolerance: Tolerance,
    scales: Scales,
    in_8_bits: bool,
) -> Tensor:
    is_code = any(spec.name == name and spec.quantization for spec in manifest.outputs)
    if own.dtype.kind != "f" and not is_code:
        may_flip = in_8_bits and name in (spec.name for spec in manifest.outputs)
        flipped = int(own.size * _FLIPPED_IN_8_BITS) if may_flip else 0
        return _tensor(name, own, rtol=0, atol=0, may_differ=flipped)
    scale = scales.get(name, Scale(float(magnitudes(own.astype(np.float64)).max(initial=0))))
    share = max(tolerance.atol, tolerance.rtol) if in_8_bits else tolerance.atol
    return _tensor(name, own, rtol=tolerance.rtol, atol=share * scale.whole, may_differ=0)


def _as_buffers(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], manifest: Manifest
) -> tuple[list[Tensor], list[Tensor]]:
    """As a compiled library has them: null for a missing string, and outputs at their bounds."""
    taken = []
    for tensor, spec in zip(inputs, manifest.inputs, strict=True):
        if spec.dtype == "string":
            empties = [part.blanks and part.blanks.empty for part in spec.parts or (spec,)]
            texts = tensor["data"].astype(object)
            is_empty = texts == np.array(empties, object)
            texts[texts == ""] = None
            texts[is_empty] = ""
            tensor = tensor | {"data": texts}
        taken.append(tensor)
    filled, counts = [], []
    by_name = {tensor["name"]: tensor for tensor in outputs}
    for spec in manifest.outputs:
        tensor = by_name[spec.name]
        if spec.bound and spec.count:
            shape = tensor["shape"]
            sizes = [size for size, fixed in zip(shape, spec.shape, strict=True) if fixed < 0]
            count = np.array(sizes, np.int32)
            counts.append(_tensor(spec.count, count, rtol=0, atol=0, may_differ=0))
            room = [(0, most - size) for size, most in zip(shape, spec.bound, strict=True)]
            tensor = tensor | {"shape": spec.bound, "data": np.pad(tensor["data"], room)}
        filled.append(tensor)
    return taken, filled + counts


def _without_float64_infinity(output: Mapping[str, Any]) -> Tensor:
    """A runtime that computes in float32 gives its largest number for that."""
    if output["dtype"] != "float64":
        return dict(output)
    most = float(np.finfo(np.float32).max)
    return {**output, "data": np.clip(output["data"], -most, most)}


def _store_values(folder: Path, tensors: Sequence[Tensor]) -> None:
    """The largest tensors of numbers go in files of their own, until the rest fit in the JSON."""
    left = sum(tensor["data"].size for tensor in tensors)
    for number, tensor in sorted(enumerate(tensors), key=lambda own: -own[1]["data"].size):
        array = tensor.pop("data")
        if left > MOST_VALUES and tensor["dtype"] != "string":
            tensor["file"] = f"golden/tensor_{number}.bin"
            array.astype(array.dtype.newbyteorder("<")).tofile(folder / tensor["file"])
            left -= array.size
        else:
            tensor["data"] = json_values(array)
