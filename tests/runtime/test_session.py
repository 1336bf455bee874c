import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export import runtime
from mlflow_export.runtime.batching import run_in_batches
from mlflow_export.runtime.session import cast
from mlflow_export.runtime.tables import to_tensors


@given(st.integers(1, 40), st.integers(1, 9))
def test_any_number_of_rows_goes_through_a_fixed_batch_in_order(rows, batch):
    def double(inputs):
        assert len(inputs["x"]) == batch
        return {"y": 2 * inputs["x"]}

    assert run_in_batches(double, {"x": np.arange(rows)}, batch)["y"].tolist() == [
        2 * row for row in range(rows)
    ]


@pytest.mark.parametrize(("value", "dtype"), [(1.5, "int64"), (300, "uint8"), (np.nan, "int32")])
def test_value_is_never_cut_to_fit_a_whole_number(value, dtype):
    with pytest.raises(ValueError, match="does not fit"):
        cast([value], dtype)


def test_missing_values_of_every_kind_are_recognized():
    values = np.array([None, np.nan, pd.NA], dtype=object)
    assert cast(values, "string").tolist() == ["", "", ""]
    assert np.isnan(cast(values, "float32")).all()


def test_columns_are_bound_by_name_not_by_position():
    inputs = [{"name": "x", "columns": ["a", "b"], "shape": [-1, 2]}]
    assert to_tensors(pd.DataFrame({"b": [2], "c": [3], "a": [1]}), inputs)["x"].tolist() == [
        [1, 2]
    ]
    with pytest.raises(ValueError, match="lacks the columns"):
        to_tensors(pd.DataFrame({"b": [2], "c": [3]}), inputs)


def test_runtime_imports_nothing_of_the_package_that_it_is_copied_from():
    for module in Path(runtime.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(module.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= 1, module
                assert not (node.module or "").startswith("mlflow_export"), module
