import numpy as np
import pandas as pd
import pytest

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.fit import fit

MERGED = [TensorSpec(name="x", dtype="float32", shape=(-1, 2), columns=("petal_width", "Age"))]
CITY = [TensorSpec(name="city", dtype="string", shape=(-1, 1), columns=("city",))]


def test_a_frames_columns_may_be_reordered_extra_or_spelled_otherwise():
    frame = pd.DataFrame({"label": ["a"], "AGE": [30], "Petal Width": [0.5]})
    assert fit(frame, MERGED, "")["x"].tolist() == [[0.5, 30]]


def test_the_exact_name_wins_over_another_case():
    frame = pd.DataFrame({"age": [1], "Age": [2], "petal_width": [3]})
    assert fit(frame, MERGED, "")["x"].tolist() == [[3, 2]]


def test_an_array_fills_the_columns_in_order():
    assert fit(np.array([[1, 2]]), MERGED, "")["x"].tolist() == [[1, 2]]
    assert fit(np.array([1, 2]), MERGED, "")["x"].tolist() == [[1, 2]]


def test_other_names_are_not_taken_by_position():
    with pytest.raises(UsageError, match="takes the columns 'petal_width', 'Age'"):
        fit(pd.DataFrame({"a": [1], "b": [2]}), MERGED, "the samples")


def test_a_text_among_numbers_is_named():
    with pytest.raises(UsageError, match="row 1 holds the text 'old'"):
        fit(pd.DataFrame({"petal_width": [1, 2], "Age": [3, "old"]}), MERGED, "the samples")


def test_a_text_takes_the_spelling_of_the_models_category():
    frame = pd.DataFrame({"city": ["Oslo", "Zürich", "Bern"]})
    tensors = fit(frame, CITY, "", {"city": [" Oslo", "Zu\u0308rich"]})
    assert tensors["city"].ravel().tolist() == [" Oslo", "Zu\u0308rich", "Bern"]


def test_flat_rows_and_a_single_row_get_the_inputs_shape():
    image = [TensorSpec(name="x", dtype="float32", shape=(-1, 1, 2, 3))]
    for rows in (np.arange(6).reshape(1, 6), np.arange(6).reshape(1, 2, 3)):
        assert fit(rows, image, "")["x"].tolist() == [[[[0, 1, 2], [3, 4, 5]]]]
