"""An empty text, None and NaN reach the model as they were given."""

import json

import numpy as np
import pandas as pd
import pytest

from mlflow_export.runtime.blanks import kind_of, unspelled
from mlflow_export.samples.read import read_samples
from mlflow_export.samples.stage import stage_samples

TEXTS = ["a", "", None, np.nan]


def kinds(path):
    data = read_samples(path, None)
    column = np.asarray(data if isinstance(data, np.ndarray) else data["t"], object)
    return [kind_of(item) for item in unspelled(column, {"empty": ""})]


@pytest.mark.parametrize(
    "samples",
    [
        pd.DataFrame({"t": pd.Series(TEXTS, dtype=object)}),
        [{"t": text} for text in TEXTS],
        {"t": TEXTS},
        np.array(TEXTS, object),
    ],
    ids=lambda samples: type(samples).__name__,
)
def test_staging_keeps_them_apart(tmp_path, samples):
    assert kinds(stage_samples(samples, tmp_path)) == [None, "empty", "none", "nan"]


def test_nan_in_a_list_of_texts_is_no_text(tmp_path):
    assert kinds(stage_samples(["a", np.nan], tmp_path)) == [None, "nan"]


def test_json_keeps_them_apart(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"t": text} for text in TEXTS]))
    assert kinds(tmp_path / "a.json") == [None, "empty", "none", "nan"]


@pytest.mark.parametrize(
    ("name", "write", "empty"),
    [
        ("a.parquet", "to_parquet", "empty"),
        ("a.csv", "to_csv", "nan"),
        ("a.xlsx", "to_excel", "nan"),
    ],
)
def test_an_empty_text_is_missing_only_where_the_format_has_none(tmp_path, name, write, empty):
    frame = pd.DataFrame({"t": ["a", "", None], "n": [1.5, 2, 3]})
    getattr(frame, write)(tmp_path / name, index=False)
    assert kinds(tmp_path / name) == [None, empty, "nan"]
