"""Dates and nullable types: read from files, passed to the loader, and made up."""

import datetime

import numpy as np
import pandas as pd
import pytest

from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.runtime.tables import to_tensors
from mlflow_export.samples.fit import fit
from mlflow_export.samples.frames import answer_under_signature, as_series
from mlflow_export.samples.generate import Generator, Hints
from mlflow_export.samples.read import read_samples
from mlflow_export.samples.specs import specs_from_data

FRAME = pd.DataFrame(
    {
        "day": pd.to_datetime(["2024-02-29", None, "1969-12-31"]).as_unit("us"),
        "seen": np.array(["2024-03-01T23:59:59.5", "2040-01-01", "NaT"], "datetime64[us]"),
        "count": pd.array([2**53 - 1, None, -3], "Int64"),
        "member": pd.array([True, False, None], "boolean"),
    }
)
INPUTS = specs_from_data(FRAME)
WRITERS = {
    "rows.csv": lambda path: FRAME.to_csv(path),
    "rows.json": lambda path: FRAME.to_json(path, orient="records", date_format="iso"),
    "columns.json": lambda path: FRAME.to_json(path, date_format="iso"),
    "rows.parquet": lambda path: FRAME.to_parquet(path),
    "rows.xlsx": lambda path: FRAME.to_excel(path, index=False),
}


def as_frame(tensors, inputs):
    return pd.DataFrame({spec.name: as_series(tensors[spec.name], spec) for spec in inputs})


def read(path, inputs):
    return as_frame(fit(read_samples(path, inputs), inputs, "the samples"), inputs)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_frame_back(name, tmp_path):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name, INPUTS), FRAME, check_exact=True)


def test_parquet_keeps_the_types_for_a_model_without_a_signature(tmp_path):
    FRAME.to_parquet(path := tmp_path / "rows.parquet")
    assert specs_from_data(read_samples(path, None)) == INPUTS


def days_in(tmp_path, *cells):
    (path := tmp_path / "rows.csv").write_text("day,x\n" + "".join(f"{c},1\n" for c in cells))
    return read(path, INPUTS[:1]).day.dt.strftime("%Y-%m-%d %H:%M").tolist()


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (("03/04/2024", "13/04/2024"), "2024-04-03 00:00"),
        (("3/4/2024 12:05 AM", "4/13/2024"), "2024-03-04 00:05"),
        (("04.04.2024 7:30",), "2024-04-04 07:30"),
        (("2024/3/4 1:15 pm",), "2024-03-04 13:15"),
    ],
)
def test_a_column_shows_whether_its_dates_start_with_the_day(tmp_path, cells, first):
    assert days_in(tmp_path, *cells)[0] == first


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("03/04/2024",), "line 2, column 'day': '03/04/2024' could be 2024-04-03 or 2024-03-04"),
        (("13/04/2024", "04/13/2024", "03/04/2024"), "line 4.* could be"),
        (("2024-01-01", "1709164800000"), "line 3.* is a number"),
        (("2023-02-29",), "is not a date"),
        (("2024-01-01T10:00:00+02:00",), "no time zone"),
    ],
)
def test_an_unclear_date_in_a_file_is_an_error(tmp_path, cells, message):
    with pytest.raises(UsageError, match=message):
        days_in(tmp_path, *cells)


@pytest.mark.parametrize("value", [2**53 + 1, 0.5, np.inf])
def test_samples_must_fit_a_nullable_integer(value):
    with pytest.raises(UsageError, match="'count' must be Int64"):
        fit(FRAME.assign(count=value), INPUTS, "the samples")


def test_ids_that_need_64_bits_stay_int64():
    (spec,) = specs_from_data(pd.DataFrame({"id": pd.array([2**60 + 1], "Int64")}))
    assert (spec.dtype, spec.nullable) == ("int64", None)


def test_a_date_is_refused_with_a_zone_or_for_a_model_of_tensors():
    with pytest.raises(UnsupportedError, match="UTC"):
        specs_from_data(FRAME.assign(day=FRAME.day.dt.tz_localize("UTC")))
    with pytest.raises(UnsupportedError, match="'day' has the type datetime"):
        specs_from_data(FRAME, as_frame=False)


def test_a_missing_boolean_has_no_answer_where_none_and_na_have_two():
    def answer(frame):
        return {"y": np.array([cell is None for cell in frame.member])}

    assert not answer_under_signature(FRAME[:2], answer)["y"].any()
    with pytest.raises(ValueError, match="tells None from NA"):
        answer_under_signature(FRAME, answer)


def loaded(values):
    return to_tensors(pd.DataFrame({"day": values}), [INPUTS[0].model_dump()])


@pytest.mark.parametrize(
    "values",
    [
        *(FRAME.day.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
        FRAME.day.astype(object),
        [datetime.date(2024, 2, 29), None, datetime.datetime(1969, 12, 31)],
        ["2024-02-29", None, "1969-12-31T00:00:00"],
    ],
)
def test_the_loader_takes_dates_of_any_kind(values):
    assert as_frame(loaded(values), INPUTS[:1]).day.equals(FRAME.day)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (FRAME.day.dt.tz_localize("UTC"), "has a time zone"),
        (["2024-02-29T10:00Z"], "has a time zone"),
        (["03/04/2024"], "in the form 2024-12-31"),
        ([20240229], "is not a date"),
        (pd.to_timedelta([1], "D"), "is not a date"),
        (np.array([1], "datetime64[ns]"), r"does not fit datetime64\[us\]"),
        (np.array([2**60], "datetime64[s]"), "takes dates"),
    ],
)
def test_the_loader_raises_for_what_is_not_clearly_one_date(values, message):
    with pytest.raises(ValueError, match=message):
        loaded(values)


@pytest.mark.parametrize("seed", range(5))
def test_synthetic_rows_keep_the_order_the_midnights_and_the_types_of_real_ones(seed):
    rng = np.random.default_rng(seed)
    start = pd.Series(pd.date_range("2021-06-01", periods=seed + 1, freq="3D"))
    real = pd.DataFrame({"end": start + pd.Timedelta(hours=7 + 90 * seed), "start": start})
    real = real.assign(count=pd.array(rng.integers(5, 9, seed + 1), "Int32"))
    inputs = specs_from_data(real)
    generator = Generator(inputs, Hints(), fit(real, inputs, "rows"), True, rng)
    rows = as_frame(generator.draw(200, generator.row_shapes(1)), inputs)
    assert (rows.end > rows.start).all() and rows.start.dt.year.between(2020, 2022).all()
    assert rows.start.equals(rows.start.dt.normalize()) and rows.end.dt.hour.nunique() > 12
    assert rows.start.dt.month.nunique() == 12 and rows["count"].between(0, 8).all()
