"""Writes golden rows as a request for `mlflow models serve`, with the response to expect."""

from __future__ import annotations

import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from mlflow_export.records.golden_json import (
    MOST_VALUES,
    REQUEST_FILE,
    RESPONSE_FILE,
    ROWS_FILE,
    holds_prepared_items,
    with_few_digits,
)
from mlflow_export.records.manifest import Manifest, TensorSpec
from mlflow_export.runtime.batching import count_rows, take_rows
from mlflow_export.runtime.blanks import unspelled
from mlflow_export.runtime.packing import unpacked
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import cast
from mlflow_export.samples.cases import read_npz
from mlflow_export.system import dotted

_MOST_ROWS = 4
# For the columns that the signature requires and the model does not read. Numbers get 0.
_FILLERS = {"string": "", "binary": "", "boolean": False, "datetime": "2000-01-01"}


def write_golden_request(folder: Path, manifest: Manifest, signature: Any) -> None:
    """Nothing is written unless the server would turn the request into those very rows."""
    if not (folder / ROWS_FILE).exists() or holds_prepared_items(manifest.calling):
        return
    rows = json.loads((folder / ROWS_FILE).read_text())
    inputs, outputs = (read_npz(folder / "golden" / f"{n}.npz") for n in ("inputs", "outputs"))
    inputs = unpacked(inputs, [spec.model_dump() for spec in manifest.inputs])
    if (own := folder / "golden" / "int8_outputs.npz").exists():
        outputs = read_npz(own)
    expected = [output for call in rows["calls"] for output in call["outputs"]]
    for given, answers in _choices(inputs, outputs, manifest.calling.batched):
        try:
            request = json.dumps(_request(given, manifest, signature), allow_nan=False)
            response = _response(folder, manifest, signature, request, given, answers)
        except Exception:  # MLflow's parsers and pandas raise many kinds
            continue
        (folder / REQUEST_FILE).write_text(request)
        response["allowed"] = _allowed(response["predictions"], answers, expected)
        (folder / RESPONSE_FILE).write_text(json.dumps(response))
        return


def _allowed(predictions: Any, answers: Tensors, expected: list[dict[str, Any]]) -> Any:
    """How far each of the `predictions` may be off, in their own layout.

    The loader has rearranged the outputs, so a number is traced to its output by its value.
    """
    widest = max(own["rtol"] for own in expected), max(own["atol"] for own in expected)
    numbers = []
    for name, array in answers.items():
        if array.dtype.kind in "fiu":
            own = [(each["rtol"], each["atol"]) for each in expected if each["name"] == name]
            values = {f"{value:.6g}" for value in array.ravel().tolist()}
            numbers.append((array.dtype.kind == "f", values, max(own, default=widest)))

    def allowed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: allowed(own) for key, own in value.items()}
        if isinstance(value, list):
            return [allowed(own) for own in value]
        if type(value) not in (int, float):
            return 0
        is_float, digits = isinstance(value, float), f"{value:.6g}"
        found = [own for floats, values, own in numbers if floats <= is_float and digits in values]
        limits = found or [widest if is_float else (0, 0)]
        return float(f"{max(rtol * abs(value) + atol for rtol, atol in limits):.3g}")

    return allowed(predictions)


def _choices(inputs: Tensors, outputs: Tensors, batched: bool) -> list[tuple[Tensors, Tensors]]:
    """The first rows, and then each alone: a request has one null for None and NaN, say."""
    values = sum(array.size for array in (*inputs.values(), *outputs.values()))
    if not batched:
        return [(inputs, outputs)] if values <= MOST_VALUES else []
    rows = min(_MOST_ROWS, count_rows(inputs), MOST_VALUES * count_rows(inputs) // max(values, 1))
    parts = [slice(rows), *(slice(row, row + 1) for row in range(rows))] if rows else []
    return [(take_rows(inputs, part), take_rows(outputs, part)) for part in parts]


def _request(inputs: Tensors, manifest: Manifest, signature: Any) -> dict[str, Any]:
    declared = json.loads(signature["inputs"]) if signature and signature["inputs"] else []
    settings = manifest.calling.settings
    params = {own["input"]: name for name, own in (settings.get("params") or {}).items()}
    specs = [spec for spec in manifest.inputs_by_column if spec.name not in params]
    cells = {spec.name: _cells(inputs[spec.name], spec) for spec in specs}
    request: dict[str, Any] = {}
    if params:
        request["params"] = {name: inputs[own].flat[0].item() for own, name in params.items()}
    if any(spec.columns for spec in specs) and not any("tensor-spec" in own for own in declared):
        columns = [column for spec in specs for column in spec.columns or ()]
        data = np.hstack([array.reshape(len(array), -1) for array in cells.values()]).tolist()
        unread = [own for own in declared if "name" in own and own["name"] not in columns]
        columns += [own["name"] for own in unread]
        data = [row + [_FILLERS.get(own["type"], 0) for own in unread] for row in data]
        return request | {"dataframe_split": {"columns": columns, "data": data}}
    if len(cells) == 1 and not any("name" in own for own in declared):
        return request | {"inputs": next(iter(cells.values())).tolist()}
    return request | {"inputs": {name: array.tolist() for name, array in cells.items()}}


def _cells(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """As objects, with None for what is missing."""
    if spec.unit:
        dates = array.astype(f"datetime64[{spec.unit}]")
        return np.where(np.isnat(dates), np.array(None), dates.astype(str).astype(object))
    if spec.dtype == "string":
        array = unspelled(array, spec.blanks.model_dump() if spec.blanks else {"empty": ""})
    elif array.dtype.kind == "f":
        array = with_few_digits(array)
    return np.where(array != array, np.array(None), array.astype(object))


def _response(
    folder: Path,
    manifest: Manifest,
    signature: Any,
    request: str,
    inputs: Tensors,
    outputs: Tensors,
) -> dict[str, Any]:
    """Take the server's and the loader's steps, with the golden answers in place of a run."""
    from mlflow.models import ModelSignature
    from mlflow.models.utils import validate_schema
    from mlflow.pyfunc import scoring_server

    def run(given: Any) -> Tensors:
        for spec in manifest.inputs_by_column:
            np.testing.assert_array_equal(cast(given[spec.name], spec.dtype), inputs[spec.name])
        return outputs

    schema = ModelSignature.from_dict(signature).inputs if signature else None
    body = json.loads(request)
    params = body.pop("params", None)
    with warnings.catch_warnings(action="ignore"):
        data = scoring_server.infer_and_parse_data(body, schema)
        if schema is not None:
            validate_schema(data, schema)
    name = manifest.calling.adapter or "pyfunc:DefaultAdapter"
    adapter = dotted.load(f"mlflow_export.runtime.{name}")(folder, manifest.model_dump(mode="json"))
    if hasattr(adapter, "predict"):
        answer = adapter.predict(run, data, params)
    else:
        answer = adapter.after(run(adapter.before(data, params)), data, params)
    scoring_server.predictions_to_json(answer, text := io.StringIO())
    # The server writes NaN and Infinity bare, which is not JSON.
    return dict(json.loads(text.getvalue(), parse_constant=str))
