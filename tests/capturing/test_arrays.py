import io
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from mlflow_export.capturing.inside.arrays import NotStorableError, as_metric, store

GUIDE = Path(__file__).parents[2] / "docs" / "capture.md"
MIXED = pd.DataFrame(
    {
        "text": ["größer", None, ""],
        "objects": pd.Series(["x", None, "z"], dtype=object),
        "gaps": pd.Series(["x", np.nan, "z"], dtype=object),
        "flags": pd.Series([True, None, False], dtype=object),
        "day": pd.to_datetime(["2020-01-01", None, "2021-06-01"]),
        "zoned": pd.date_range("2020", periods=3, tz="Europe/Oslo"),
        "wait": pd.to_timedelta([1, None, 3], "s"),
        "grade": pd.Categorical([3, None, 1], categories=[3, 1, 2], ordered=True),
        "plan": pd.Categorical(["b", "a", None]),
        "count": pd.array([2**60 + 1, None, 3], "Int64"),
        "km/h": np.array([1, np.nan, np.inf], "float32"),
        ".arrow": [1, 2, 3],
    }
)
FRAMES = {
    "mixed": MIXED,
    "indexed": MIXED.set_index(["plan", "day"]),
    "empty": MIXED[:0],
    "unnamed": pd.DataFrame(np.eye(2)),
    "binned": pd.DataFrame({"band": pd.cut([1, 5, 9], 2)}),
    "daily": pd.DataFrame({"a": [1, 2, 3]}, pd.date_range("2020", periods=3)),
    "pivoted": MIXED.groupby("text").agg({"km/h": ["min", "max"]}),
}


@pytest.fixture
def file():
    with h5py.File(io.BytesIO(), "w") as file:
        yield file


@pytest.fixture(scope="module")
def read_frame():
    """The function that the guide gives its readers."""
    exec(re.search(r"```python\n(import io\n.*?)```", GUIDE.read_text(), re.S)[1], names := {})
    return names["read_frame"]


@pytest.mark.parametrize("name", FRAMES)
def test_the_documented_way_back_gives_an_equal_frame(file, read_frame, name):
    assert store(file, name, FRAMES[name]) is None
    pd.testing.assert_frame_equal(read_frame(file[name]), FRAMES[name], check_freq=False)


def test_a_frame_that_is_labelled_by_categories_or_intervals_is_stored(file, read_frame):
    dummies, bands = pd.get_dummies(pd.Categorical(["a", "b", "a"])), pd.cut([1, 5, 9], 2)
    counts = pd.crosstab(bands, bands)
    assert store(file, "dummies", dummies) is None
    assert read_frame(file["dummies"]).equals(dummies)
    assert "other types" in store(file, "counts", counts)
    np.testing.assert_array_equal(read_frame(file["counts"]), counts)


def test_a_frames_columns_are_plain_datasets(file):
    store(file, "df", MIXED)
    assert file["df/text"].asstr()[:].tolist() == ["größer", "", ""]
    np.testing.assert_array_equal(file["df/km%2Fh"], MIXED["km/h"])
    day = file["df/day"]
    np.testing.assert_array_equal(day[:].astype(day.attrs["dtype"]), MIXED["day"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.eye(2, dtype="float16"), np.eye(2, dtype="float16")),
        ([[1, 2], (3, 4)], np.array([[1, 2], [3, 4]])),
        ([np.float64(1), None], np.array([1, np.nan])),
        (pd.Series([True, False]), np.array([True, False])),
        ([], np.array([])),
        (3, np.array(3)),
        (pd.Timedelta(np.timedelta64(3, "s")), np.array(3)),
        ("größer", np.array("größer", object)),
        (Path("a/b"), np.array("a/b", object)),
        (np.array(["a", "é"]), np.array(["a", "é"], object)),
    ],
)
def test_a_value_reads_back_with_h5py(file, value, expected):
    store(file, "value", value)
    dataset = file["value"].asstr() if expected.dtype == object else file["value"]
    np.testing.assert_array_equal(dataset[...], expected, strict=True)


def test_a_sparse_matrix_is_stored_as_its_parts(file):
    store(file, "m", scipy.sparse.coo_matrix(np.eye(3)))
    parts = tuple(file["m"][part][:] for part in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_matrix(parts, tuple(file["m"].attrs["shape"]))
    np.testing.assert_array_equal(matrix.toarray(), np.eye(3))


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("v", [[1], [1, 2]], "differ in length"),
        ("v", [1, "a"], "not all numbers or all texts"),
        ("v", {"a": 1}, "a dict"),
        ("v", 2**80, "64 bits"),
        ("v", "a\0b", "HDF5 cannot hold it"),
        ("v", pd.DataFrame({"a": [1, "x"]}), "mixed values"),
        ("DB_PASSWORD", "hunter2", "secret"),
    ],
)
def test_what_cannot_be_stored_leaves_a_reason_and_no_key(file, name, value, reason):
    with pytest.raises(NotStorableError, match=reason):
        store(file, name, value)
    assert list(file) == []


def test_only_real_numbers_are_metrics():
    values = [3, np.float32(0.5), np.array(2.0), True, "3", 1j, [1]]
    assert list(map(as_metric, values)) == [3, 0.5, 2, None, None, None, None]
