"""Follows a function of a frame or an array, and runs its graph, without MLflow or the check."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import open_graph
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.records.manifest import Blanks, TensorSpec
from mlflow_export.runtime import tables
from mlflow_export.runtime.answers import Answer
from mlflow_export.runtime.guards import explained
from mlflow_export.runtime.onnx_runner import run_session
from mlflow_export.runtime.session import cast, dtype_name
from mlflow_export.samples.specs import specs_from_data
from mlflow_export.sources.custom import calling
from mlflow_export.sources.custom.answers import Answers
from mlflow_export.sources.tabular.rules import stand_ins
from mlflow_export.sources.tabular.rules.graph import translate
from mlflow_export.tracing.blockers import Refusal
from mlflow_export.tracing.following.calls import call


def _specs(data):
    if not isinstance(data, pd.DataFrame):
        return specs_from_data(data)
    specs = []
    for name, column in data.items():
        own = {"name": name, "shape": (-1, 1), "columns": (name,)}
        if column.dtype.kind == "M":
            specs.append(TensorSpec(**own, dtype="int64", unit=column.dt.unit))
        elif hasattr(column.dtype, "numpy_dtype"):
            specs.append(TensorSpec(**own, dtype="float64", nullable=str(column.dtype)))
        else:
            specs.append(TensorSpec(**own, dtype=dtype_name(column.to_numpy())))
    return tuple(specs)


def converted(function, like):
    """What an export of `function` would be, for data of the types of `like`."""
    found, inputs = {}, _specs(like)

    def results(_, table):
        def finish(value):
            return Answers({spec.name for spec in inputs}, {}).describe(value)

        answers = found["answers"] = stand_ins.follow_on(
            table, function, lambda data: call(function, data), finish, calling.call_model
        )
        matrix = stand_ins.emitter_of(table.translation).matrix
        return {name: matrix(list(exprs.flat)) for name, exprs in answers.outputs.items()}

    draft = translate(function, inputs, DEFAULT_OPSET, {}, results=results)
    spelled = draft.translation.blanks
    inputs = [
        s.model_copy(update={"blanks": Blanks(**spelled[s.name])}) if s.name in spelled else s
        for s in inputs
    ]
    outputs = [
        TensorSpec(
            name=name, dtype=dtype_name(np.empty(0, own.flat[0].dtype)), shape=(-1, *own.shape)
        )
        for name, own in found["answers"].outputs.items()
    ]
    model = draft.finish(inputs, outputs)
    listed = [guard.model_dump() for guard in guards.listed(model.graph)]
    with tempfile.TemporaryDirectory() as folder:
        save_working(model, path := Path(folder, "graph.onnx"))
        session, feed = open_graph(path, threads=1)

    def predict(data):
        given = tables.to_tensors(data, [spec.model_dump() for spec in inputs])
        tensors = {spec.name: cast(given[spec.name], spec.dtype) for spec in inputs}
        try:
            got = run_session(session, feed(tensors))
        except Exception as error:
            raise explained(listed, error) or error from None
        got = {spec.name: cast(got[spec.name], spec.dtype) for spec in outputs}
        return Answer(got, data, len(data)).build(found["answers"].forms[0])

    return predict


def blockers(function, like):
    with pytest.raises(Refusal) as refused:
        converted(function, like)
    return sorted(refused.value.blockers)


def _rows(data, places):
    return data.iloc[places].reset_index(drop=True) if hasattr(data, "iloc") else data[places]


def _answer(function, data):
    with warnings.catch_warnings(action="ignore"):
        return function(data.copy())


def _answers(function, data):
    try:
        _answer(function, data)
    except Exception:
        return False
    return True


def assert_follows(function, data, export=None, rtol=1e-9):
    """The graph gives the function's answers, and raises for just the rows that it raises for."""
    export = export or converted(function, data)
    good = list(range(len(data)))
    if not _answers(function, data):
        good = [row for row in good if _answers(function, _rows(data, [row]))]
    for row in sorted(set(range(len(data))) - set(good)):
        with pytest.raises(ValueError):
            print("The function raises for", _rows(data, [row]), export(_rows(data, [row])))
    if good:
        assert_alike(export(_rows(data, good)), _answer(function, _rows(data, good)), rtol)
    return good


def assert_alike(got, want, rtol=1e-9):
    """pandas makes floats of integers in a batch that has a gap; an export always does."""
    assert type(got) is type(want) or not isinstance(want, pd.Series | pd.DataFrame | np.ndarray)
    if isinstance(want, pd.DataFrame):
        assert list(got.columns) == list(want.columns)
        for place in range(want.shape[1]):
            assert_alike(got.iloc[:, place], want.iloc[:, place], rtol)
    elif isinstance(want, pd.Series | np.ndarray):
        assert got.shape == want.shape
        if "O" not in (got.dtype.kind, want.dtype.kind) and want.dtype.kind != "U":
            widened = want.dtype.kind in "iu" and got.dtype == np.float64
            assert got.dtype == want.dtype or widened, (got.dtype, want.dtype)
        rtol = max(rtol, 1e-5) if want.dtype == np.float32 else rtol
        assert_alike(np.ravel(got).tolist(), np.ravel(want).tolist(), rtol)
    elif isinstance(want, dict):
        assert list(got) == list(want)
        assert_alike(list(got.values()), list(want.values()), rtol)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            try:
                assert_alike(ours, theirs, rtol)
            except AssertionError as error:
                error.add_note(f"at {place}")
                raise
    elif pd.isna(want) or pd.isna(got):
        assert pd.isna(want) and pd.isna(got), (got, want)
    else:
        is_float = isinstance(want, float | np.floating)
        assert got == (pytest.approx(want, rel=rtol, abs=rtol * 1e-3) if is_float else want)
