import io
import json
import pickle
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.fit import fit
from mlflow_export.samples.read import limits, read_samples
from mlflow_export.samples.specs import specs_from_data


def column(name, dtype):
    return TensorSpec(name=name, dtype=dtype, shape=(-1, 1), columns=(name,))


def tensor(*shape, name="input", dtype="float32"):
    return TensorSpec(name=name, dtype=dtype, shape=(-1, *shape))


FRAME = pd.DataFrame(
    {
        "age": [34, 51, 28, 45],
        "income (€)": [52000.5, 1200.25, np.nan, 0.125],
        "city": ["Zürich", "New York, NY", "NA", "007"],
        "member": [True, False, True, False],
    }
)
COLUMNS = tuple(map(column, FRAME, ("int64", "float64", "string", "bool")))
CLEAN = FRAME.to_csv(index=False)
MATRIX = np.array([[1.5, 2500.25, -3], [0.125, 1, 4], [7.75, 31000, 5], [2.5, 0.5, 6]], "float32")
NUMBERS = pd.DataFrame(MATRIX, columns=["a", "b", "c"])
TEXTS = ["Très bon, vraiment", "not good at all", 'He said "fine"']


def saved(save, *arguments, **keywords):
    save(buffer := io.BytesIO(), *arguments, **keywords)
    return buffer.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def rows_of(frame):
    return [list(frame), *json.loads(frame.to_json(orient="values"))]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")

    def read(name, content, inputs):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        data = read_samples(folder / name, inputs)
        return fit(data, inputs or specs_from_data(data), "the samples")

    return read


def assert_same(got, want):
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], strict=True)


TABLES = {
    "clean.csv": CLEAN,
    "german.csv": FRAME.to_csv(sep=";", decimal=",", index=False).encode("cp1252"),
    "thousands.csv": FRAME.to_csv(sep=";", decimal=",").replace("52000,5", "52.000,5"),
    "unicode-text.txt": FRAME.to_csv(sep="\t", index=False).encode("utf-16"),
    "mark.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "title.csv": "Customers, by age\nExported,2024\n\n" + CLEAN.replace("\n", "\n\n") + ",,,\n",
    "declared.csv": "sep=|\n" + FRAME.to_csv(sep="|"),
    "index.csv": FRAME.set_axis([9, 4, 7, 1]).to_csv(),
    "joined.csv": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "decomposed.csv": CLEAN.replace("Zürich", " Zu\u0308rich ").replace("True", "TRUE"),
    "split.json": json.dumps({"dataframe_split": json.loads(FRAME.to_json(orient="split"))}),
    "serving.json": f'{{"dataframe_records": {FRAME.to_json(orient="records")}, "params": {{}}}}',
    "instances.json": f'{{"instances": {FRAME.to_json(orient="records")}}}',
    "inputs.json": json.dumps({"inputs": FRAME.to_dict("list")}),
    **{f"{o}.json": FRAME.to_json(orient=o) for o in ("records", "columns", "index", "split")},
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "notes-first.xlsx": workbook(
        [["Notes"]], [["Title"], [], *([None, *r] for r in rows_of(FRAME))]
    ),
    "renamed.csv": workbook(rows_of(FRAME)),
    "table.parquet": saved(FRAME.set_axis([9, 4, 7, 1]).to_parquet),
}
NEED_NAMES = {
    "reordered.csv": FRAME.iloc[:, ::-1].assign(label="x").to_csv(index=False),
    "case.csv": FRAME.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "commas-above.csv": "Exported,2024\nBy,me\n" * 9 + FRAME.to_csv(sep="\t", index=False),
    "headerless.csv": FRAME.to_csv(index=False, header=False),
    "values.json": FRAME.to_json(orient="values"),
    "table.json": FRAME.to_json(orient="table"),
    "columns.npz": saved(np.savez, **{n: np.array(FRAME[n].tolist()) for n in FRAME}, y=[1]),
}


@pytest.mark.parametrize("name", [*TABLES, *NEED_NAMES])
def test_a_table_gives_the_clean_frames_tensors(read, name):
    assert_same(read(name, (TABLES | NEED_NAMES)[name], COLUMNS), fit(FRAME, COLUMNS, ""))


@pytest.mark.parametrize("name", TABLES)
def test_with_no_signature_a_table_gives_the_clean_frames_types_too(read, name):
    assert_same(read(name, TABLES[name], None), fit(FRAME, COLUMNS, ""))


MATRICES = {
    "header.csv": NUMBERS.to_csv(index=False),
    "none.csv": NUMBERS.to_csv(index=False, header=False),
    "none-german.csv": NUMBERS.to_csv(index=False, header=False, sep=";", decimal=","),
    "none-title.csv": "Measurements\n" + NUMBERS.to_csv(index=False, header=False),
    "counter.csv": NUMBERS.to_csv(header=False),
    "positions.csv": pd.DataFrame(MATRIX).to_csv(index=False),
    "positions-index.csv": pd.DataFrame(MATRIX).assign(label=1).to_csv(),
    "label.csv": NUMBERS.assign(Target=[0, 1, 0, 1]).to_csv(index_label="id"),
    "species.csv": NUMBERS.assign(species="setosa").to_csv(index=False, header=False),
    "numbered.csv": NUMBERS.set_axis(["x0", "x1", "x2"], axis=1).iloc[:, ::-1].to_csv(),
    "savetxt.txt": saved(np.savetxt, MATRIX, header="a b c"),
    "savetxt.csv": saved(np.savetxt, MATRIX, header="a,b,c", delimiter=","),
    "cells.csv": pd.DataFrame({"pixels": MATRIX.tolist(), "label": 1}).to_csv(),
    "cells.parquet": saved(pd.DataFrame({"pixels": MATRIX.tolist(), "label": 1}).to_parquet),
    "nested.json": json.dumps({"instances": MATRIX.tolist()}),
    "named.json": json.dumps({"inputs": {"x": MATRIX.tolist(), "y": [0, 1, 0, 1]}}),
    "rows.jsonl": "\n".join(map(json.dumps, MATRIX.tolist())),
    "sheet.xlsx": workbook(rows_of(NUMBERS)),
    "big-endian.npy": saved(np.save, MATRIX.astype(">f8")),
    "with-labels.npz": saved(np.savez_compressed, X=MATRIX, y=np.arange(4)),
    "sparse.npz": saved(scipy.sparse.save_npz, scipy.sparse.csr_matrix(MATRIX)),
}


@pytest.mark.parametrize("name", MATRICES)
def test_an_unnamed_tensor_gives_the_matrix(read, name):
    assert_same(read(name, MATRICES[name], [tensor(3)]), {"input": MATRIX})


SENTENCES = {
    "header.csv": pd.DataFrame({"text": TEXTS}).to_csv(index=False),
    "label.csv": pd.DataFrame({"label": "good", "Review": TEXTS}).to_csv(),
    "other-name.csv": pd.DataFrame({"utterance": TEXTS, "stars": 1}).to_csv(index=False),
    "none.csv": pd.DataFrame(TEXTS).to_csv(index=False, header=False),
    "word-labels.csv": pd.DataFrame({"label": "good", "utterance": TEXTS}).to_csv(index=False),
    "unquoted.csv": "\n".join(["text", *TEXTS]),
    "lines.txt": "\n".join(TEXTS),
    "list.json": json.dumps({"inputs": TEXTS}),
    "records.jsonl": "\n".join(json.dumps({"id": 1, "sentence": text}) for text in TEXTS),
}


@pytest.mark.parametrize("spec", [column("0", "string"), tensor(dtype="string")])
@pytest.mark.parametrize("name", SENTENCES)
def test_a_text_input_gives_the_texts(read, name, spec):
    assert read(name, SENTENCES[name], [spec])[spec.name].ravel().tolist() == TEXTS


@pytest.mark.parametrize("header", [True, False])
def test_an_empty_cell_in_a_lone_column_is_a_missing_value(read, header):
    frame = pd.DataFrame({"a": [2.5, np.nan, 4.25]})
    got = read("a.csv", frame.to_csv(index=False, header=header) + " \n", [column("a", "float64")])
    assert_same(got, {"a": frame.to_numpy()})


def test_several_tensors_are_bound_by_name_and_long_integers_stay_exact(read):
    inputs = [tensor(2, name="ids", dtype="int64"), tensor(name="weight")]
    want = {"ids": np.array([[2**60 + 1, 2]]), "weight": np.array([0.5], "float32")}
    record = {"Weight": 0.5, "ids": [2**60 + 1, 2]}
    assert_same(read("a.json", json.dumps([record]), inputs), want)
    assert_same(read("a.json", json.dumps({k: [v] for k, v in record.items()}), inputs), want)
    assert_same(read("a.csv", pd.DataFrame([record]).to_csv(), inputs), want)


@pytest.mark.parametrize(
    ("name", "content", "inputs", "message"),
    [
        ("a.csv", "a;b\n1,234;5\n", [tensor(2)], "line 2, column 'a': '1,234' could be 1.234 or"),
        ("a.csv", "a;b\n1.234;5\n", [tensor(2)], "Write 1.2340 or 1234"),
        ("a.csv", CLEAN.replace("1200.25", "1200,25"), COLUMNS, "line 3 has 5 values"),
        ("a.csv", CLEAN.replace("1200.25", "12%"), COLUMNS, "line 3.*'12%' is not a number"),
        ("a.csv", CLEAN.replace("51", "51.5"), COLUMNS, "line 3.*'51.5' does not fit"),
        ("a.csv", CLEAN.replace("51", ""), COLUMNS, "line 3, column 'age'.* is a missing value"),
        ("a.csv", CLEAN.replace('NY"', "NY"), COLUMNS, "line 3: a value starts with a quote"),
        ("a.csv", CLEAN.replace("city", "cty"), COLUMNS, "If 'cty' is 'city', rename it"),
        ("a.csv", CLEAN.replace("member", "age"), COLUMNS, "could each be the input 'age'"),
        ("a.csv", CLEAN + "Total,1,,\n", COLUMNS, "line 6.*totals"),
        ("a.csv", CLEAN.splitlines()[0], COLUMNS, "no rows"),
        ("a.csv", "", COLUMNS, "empty"),
        ("a.csv", "a,b,c\n1,2,3\n", [tensor(2)], "not clear which to leave out"),
        ("a.csv", "oops,2,3\n4,5,6\n7,8,9\n", [tensor(3)], "line 1.*'oops' is not a number"),
        ("a.csv", "0,1,2\n3,4,5\n", [tensor(3)], "line 1.*could be a header or a row"),
        ("a.csv", "red\ngreen\n", [tensor(dtype="string")], "could be a header or a text"),
        ("a.csv", "a,b\nkg,cm\n1,2\n3,4\n5,6\n", None, "could each be the header"),
        ("a.json", "[[1, 2], [3]]", [tensor(2)], "row 2.*another length"),
        ("a.json", "[[1, 2],\n]", [tensor(2)], "line 2.*comma after the last item"),
        ("a.jsonl", "[1, 2]\n\n[3, oops]", [tensor(2)], "line 3"),
        ("a.json", "[" * 10**5 + "]" * 10**5, [tensor(2)], "nested more than 64"),
        ("a.xlsx", workbook([["a", "b"], [1, "=A2*2"]]), [tensor(2)], "B2.*no saved result"),
        ("a.xlsx", workbook([["a"], [1]])[:200], [tensor(1)], "damaged"),
        ("a.npy", saved(np.save, MATRIX)[:-8], [tensor(3)], "damaged|too short"),
        ("a.npy", saved(np.save, np.ones((2, 4, 4, 3))), [tensor(3, 4, 4)], "axes in the model's"),
        ("a.npy", saved(np.save, np.array([[1e300]])), [tensor(1)], "must be float32"),
        ("a.npz", saved(np.savez, a=MATRIX, b=MATRIX), [tensor(3)], "not clear which of 'a', 'b'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_place(read, name, content, inputs, message):
    with pytest.raises(UsageError, match=message):
        read(name, content, inputs)


def test_a_pickle_is_never_loaded(read, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    array = np.array([Toucher()])
    files = {"a.npy": saved(np.save, array), "a.npz": saved(np.savez, array)}
    for name, content in (*files.items(), ("a.pkl", b"x"), ("a.npy", pickle.dumps(Toucher()))):
        with pytest.raises(UsageError, match="pickle"):
            read(name, content, None)
    assert not (tmp_path / "touched").exists()


def test_an_array_that_claims_terabytes_is_refused_before_it_is_allocated(read):
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    header = saved(np.lib.format.write_array_header_1_0, claim)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("x.npy", header)
    for name, content in (("a.npy", header), ("a.npz", archive.getvalue())):
        with pytest.raises(UsageError, match="8,000,000,000,000 bytes when unpacked"):
            read(name, content, None)


def test_a_small_file_that_unpacks_past_a_limit_is_refused(read, monkeypatch):
    for limit in ("MAX_ARRAY_BYTES", "MAX_WORKBOOK_BYTES", "MAX_CELLS"):
        monkeypatch.setattr(limits, limit, 50_000)
    for name, content in {
        "a.npz": saved(np.savez_compressed, np.zeros(10**5)),
        "a.parquet": saved(pd.DataFrame({"a": np.zeros(10**5)}).to_parquet),
        "a.xlsx": workbook([["x" * 30_000, "y" * 30_000]]),
        "a.csv": "0,0\n" * 10**5,
        "a.json": json.dumps([0] * 10**5),
    }.items():
        with pytest.raises(UsageError, match="the limit is 50,000"):
            read(name, content, None)


@settings(max_examples=150)
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1),
            st.floats() | st.integers(-(10**6), 10**6).map(lambda n: n / 1000),
            st.text('aé1 ,;"|\t\n.', max_size=8).map(lambda text: f"<{text}>"),
            st.booleans(),
        ),
        min_size=1,
        max_size=5,
    ),
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    order=st.permutations(list(FRAME)),
    index=st.booleans(),
)
def test_any_csv_dialect_is_read_exactly_or_called_ambiguous(
    read, rows, dialect, encoding, order, index
):
    frame = pd.DataFrame(rows, columns=list(FRAME))
    text = frame[order].to_csv(sep=dialect[0], decimal=dialect[1], index=index)
    try:
        got = read("a.csv", text.encode(encoding), COLUMNS)
    except UsageError as error:
        assert "could be" in str(error) and dialect not in (",.", "\t.", "|.")
    else:
        assert_same(got, fit(frame, COLUMNS, ""))


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "text,label\nso so,0\n", ["so so"]),
        ("a.csv", ",text\n0,so so\n", ["so so"]),
        (
            "a.txt",
            "good, very, good\t1\nbad, very, bad\t0\n",
            ["good, very, good", "bad, very, bad"],
        ),
    ],
)
def test_a_short_table_gives_its_texts(read, name, content, texts):
    assert read(name, content, [column("text", "string")])["text"].ravel().tolist() == texts


def test_with_no_signature_a_mark_in_the_last_text_makes_no_table(read):
    texts = ["I like it", "so so", "not at all", "bad; very bad"]
    assert read("a.csv", "\n".join(["text", *texts]), None)["text"].ravel().tolist() == texts


def test_with_no_signature_tabs_win_over_the_marks_in_cells(read):
    got = read("a.tsv", "May 3, 2026\n\nu\tv\nc|d|e\tp\nc|d|e\tq,r\n", None)
    assert got["v"].ravel().tolist() == ["p", "q,r"]
