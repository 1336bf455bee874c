import json

import numpy as np
import pandas as pd
import pytest

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.fit import fit
from mlflow_export.samples.read import limits, read_samples
from mlflow_export.samples.stage import stage_samples
from mlflow_export.samples.truth import TruthColumn

TENSOR = (TensorSpec(name="x", dtype="float32", shape=(-1, 2)),)
COLUMNS = tuple(TensorSpec(name=n, dtype="float32", shape=(-1, 1), columns=(n,)) for n in "ab")
ROWS = np.arange(12).reshape(6, 2) + 0.5
NAMES = ["cat", "dog", "dog", "cat", "none", "dog"]
FRAME = pd.DataFrame({"a": ROWS[:, 0], "Kind": NAMES, "b": ROWS[:, 1]})
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "a.parquet": lambda path: FRAME.astype({"Kind": "category"}).to_parquet(path),
    "index.parquet": lambda path: FRAME.set_index("Kind").to_parquet(path),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "split.json": lambda path: FRAME.to_json(path, orient="split"),
    "columns.json": lambda path: FRAME.to_json(path),
    "lists.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
}


def read(path, inputs, name="kind", required=True):
    truth = TruthColumn(name, required)
    return read_samples(path, inputs, truth=truth), truth


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("inputs", [TENSOR, COLUMNS, None], ids=["tensor", "columns", "unknown"])
def test_the_column_is_taken_out_of_every_kind_of_table(tmp_path, name, inputs):
    WRITERS[name](tmp_path / name)

    data, truth = read(tmp_path / name, inputs)

    np.testing.assert_array_equal(pd.DataFrame(data).to_numpy(), ROWS)
    assert truth.answers(6) == NAMES


@pytest.mark.parametrize(
    "answers",
    [
        [0, 1, 2, 0, 1, 2],
        np.array([0.0, 1, 2, 0, 1, 2], np.float32)[:, None],
        np.eye(3)[[0, 1, 2, 0, 1, 2]],
        np.array([b"0", b"1", b"2"] * 2),
    ],
    ids=["list", "float column", "one-hot", "bytes"],
)
def test_an_array_of_answers_may_have_any_usual_form(tmp_path, answers):
    data, truth = read(stage_samples({"rows": ROWS, "kind": answers}, tmp_path), TENSOR)

    np.testing.assert_array_equal(fit(data, TENSOR, "")["x"], ROWS)
    assert truth.answers(6) == list("012012")


def test_the_answers_are_cut_where_the_rows_are(tmp_path):
    count = limits.MAX_ROWS + 50
    path = stage_samples({"x": np.zeros((count, 2)), "kind": np.arange(count)}, tmp_path)

    data, truth = read(path, TENSOR)

    assert truth.answers(len(data["x"]))[-1] == str(limits.MAX_ROWS - 1)


@pytest.mark.parametrize(
    ("samples", "name", "message"),
    [
        (FRAME, "kinds", "there is none. Did you mean 'Kind'"),
        (FRAME, "folders", "is for a folder of images"),
        (FRAME, "a", "which the model takes as input"),
        (ROWS, "kind", "these are bare values"),
        ({"a": ROWS[:, 0], "b": ROWS[:, 1], "kind": NAMES[:5]}, "kind", "has 5 true answers"),
        ({"a": ROWS[:, 0], "b": ROWS[:, 1], "kind": np.ones((6, 3))}, "kind", "not one-hot"),
    ],
)
def test_samples_without_one_answer_a_row_are_refused(tmp_path, samples, name, message):
    with pytest.raises(UsageError, match=message):
        read(stage_samples(samples, tmp_path), COLUMNS, name)[1].answers(6)


def test_a_column_that_judges_nothing_may_be_absent(tmp_path):
    data, _ = read(stage_samples(FRAME[["a", "b"]], tmp_path), COLUMNS, required=False)

    np.testing.assert_array_equal(data.to_numpy(), ROWS)


@pytest.mark.parametrize("column", ["text", "Utterance"])
@pytest.mark.parametrize("answers", [NAMES, list("011010")], ids=["names", "indices"])
def test_a_table_of_texts_keeps_its_texts(tmp_path, column, answers):
    texts = [f"well, this is text {number} of six" for number in range(6)]
    pd.DataFrame({column: texts, "kind": answers}).to_csv(tmp_path / "a.csv", index=False)

    data, truth = read(tmp_path / "a.csv", (TensorSpec(name="x", dtype="string", shape=(-1,)),))

    assert (data["x"].tolist(), truth.answers(6)) == (texts, answers)
