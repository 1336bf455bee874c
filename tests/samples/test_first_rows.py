"""Only the rows that are used are kept, and the warning says when there are more."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.fit import fit
from mlflow_export.samples.read import limits, read_samples

USED = 150
TENSOR = [TensorSpec(name="x", dtype="float64", shape=(-1, 2))]
COLUMNS = [TensorSpec(name=n, dtype="float64", shape=(-1, 1), columns=(n,)) for n in "ab"]


def dump(content, path):
    path.write_text(json.dumps(content))


def joined(frame, path):
    parts = (frame[start : start + 2].to_csv(index=False) for start in range(0, len(frame), 2))
    path.write_text("A title\n" + "".join(parts))


WRITERS = {
    "a.csv": lambda f, p: f.to_csv(p, index=False),
    "joined.csv": joined,
    "a.jsonl": lambda f, p: f.to_json(p, orient="records", lines=True),
    **{
        f"{orient}.json": lambda f, p, orient=orient: f.to_json(p, orient=orient)
        for orient in ("records", "columns", "index", "split", "values", "table")
    },
    "header.json": lambda f, p: dump([list(f), *f.to_numpy().tolist()], p),
    "lists.json": lambda f, p: dump({"inputs": f.to_dict("list")}, p),
    "a.xlsx": lambda f, p: f.to_excel(p, index=False),
    "a.parquet": lambda f, p: f.to_parquet(p, row_group_size=70),
    "by-row.npy": lambda f, p: np.save(p, np.ascontiguousarray(f)),
    "by-column.npy": lambda f, p: np.save(p, np.asfortranarray(f)),
    "by-column.npz": lambda f, p: np.savez_compressed(p, X=np.asfortranarray(f), y=f.a),
    "sparse.npz": lambda f, p: scipy.sparse.save_npz(p, scipy.sparse.csc_matrix(f.to_numpy())),
}


def table(rows):
    return pd.DataFrame(np.arange(2 * rows).reshape(rows, 2) + 0.5, columns=["a", "b"])


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", USED)


@pytest.mark.parametrize("rows", [USED, USED + 1, 4 * USED])
@pytest.mark.parametrize("name", WRITERS)
def test_the_first_rows_are_read_with_a_warning_if_there_are_more(tmp_path, name, rows):
    WRITERS[name](table(rows), tmp_path / name)
    got = fit(read_samples(tmp_path / name, COLUMNS, warnings := []), COLUMNS, "")
    np.testing.assert_array_equal(np.hstack(list(got.values())), table(USED))
    assert warnings == ["Only the first 150 rows of the samples were read."] * (rows > USED)
    assert (
        len(fit(read_samples(tmp_path / name, COLUMNS, every_row=True), COLUMNS, "")["a"]) == rows
    )


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "by-column.npy"])
def test_five_times_the_rows_take_no_more_memory(tmp_path, name):
    peaks = []
    for rows in (USED, 50_000, 250_000):  # the first is for the imports
        WRITERS[name](table(rows), tmp_path / name)
        tracemalloc.start()
        read_samples(tmp_path / name, TENSOR)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("shape", [(-1, 400), (-1, -1), (400,)])
@pytest.mark.parametrize("name", ["sound.npy", "sound.json"])
def test_one_long_row_is_not_cut(tmp_path, name, shape):
    sound = np.arange(400.0)
    np.save(tmp_path / "sound.npy", sound)
    dump({"x": sound.tolist(), "rate": 0.5}, tmp_path / "sound.json")
    inputs = [TensorSpec(name="x", dtype="float64", shape=shape)]
    inputs += [TensorSpec(name="rate", dtype="float64", shape=())] * (shape == (400,))
    if len(inputs) > 1 and name == "sound.npy":
        np.savez(tmp_path / (name := "sound.npz"), x=sound, rate=0.5)
    got = fit(read_samples(tmp_path / name, inputs, warnings := []), inputs, "")
    assert (got["x"].ravel().tolist(), warnings) == (sound.tolist(), [])


@pytest.mark.parametrize("names", [str, "x{}".format])
@pytest.mark.parametrize("orient", ["records", "columns", "split", "values"])
def test_many_columns_are_not_taken_for_rows(tmp_path, orient, names):
    wide = table(400).T.reset_index(drop=True).rename(columns=names)
    wide.to_json(tmp_path / "a.json", orient=orient)
    inputs = [TensorSpec(name="x", dtype="float64", shape=(-1, 400))]
    got = fit(read_samples(tmp_path / "a.json", inputs), inputs, "")
    np.testing.assert_array_equal(got["x"], wide)


def test_lists_of_texts_are_read_across_row_groups(tmp_path):
    words = [["a", str(row)] for row in range(4 * USED)]
    pd.DataFrame({"words": words}).to_parquet(tmp_path / "a.parquet", row_group_size=70)
    assert list(map(list, read_samples(tmp_path / "a.parquet", None)["words"])) == words[:USED]


@pytest.mark.parametrize("line", ["1", '{"a": 1, "b": 2}'])
def test_json_lines_over_the_cell_limit_are_refused_unparsed(tmp_path, monkeypatch, line):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    (tmp_path / "a.jsonl").write_text(
        f"{line}\nnot JSON\n" + f"{line}\n" * (1000 if line == "1" else 600)
    )
    with pytest.raises(UsageError, match="the limit is 1,000"):
        read_samples(tmp_path / "a.jsonl", None)
