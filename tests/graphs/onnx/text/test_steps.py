"""Each step, as the loader computes it, against pandas on both kinds of string column."""

import warnings

import numpy as np
import pandas as pd
import pytest

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.text.steps import portable
from mlflow_export.runtime import dates
from tests.graphs.onnx.text import samples
from tests.graphs.onnx.text.samples import REFUSED, STEPS, name_of, same, step

TEXTS = samples.texts(700)


@pytest.mark.parametrize(("own", "in_pandas"), STEPS, ids=[name_of(own) for own, _ in STEPS])
def test_a_step_answers_as_pandas_or_refuses_an_unusual_text(own, in_pandas):
    got = samples.references([own], TEXTS)
    for dtype in (object, "str"):
        wanted = in_pandas(pd.Series(TEXTS, dtype=dtype).str).tolist()
        rows = zip(TEXTS, got, wanted, strict=True)
        assert not [row for row in rows if row[1] is not REFUSED and not same(*row[1:])]
    refused = [text for text, answer in zip(TEXTS, got, strict=True) if answer is REFUSED]
    assert not [text for text in refused if text.isascii() and text.isprintable()]


def test_a_letter_is_refused_only_where_the_engines_differ():
    assert samples.references([step("upper")], ["Straße", "é"]) == [REFUSED, "É"]
    assert samples.references([step("upper", engine="python")], ["Straße"]) == ["STRASSE"]
    assert samples.references([step("title")], ["straße", "ßa"]) == ["Straße", REFUSED]
    assert samples.references([step("lower")], ["Straße", "İ", "ΑΣ"]) == ["straße", *[REFUSED] * 2]


def outcome(read, text):
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(text)
    except (ValueError, OverflowError):
        return None


@pytest.mark.parametrize(
    ("reader", "read"), [("float", float), ("to_numeric", lambda t: pd.to_numeric([t])[0])]
)
def test_a_number_is_read_or_rejected_as_the_reader_does(reader, read):
    texts = [text for text in samples.numbers(1500) if text]
    values = samples.references([step("number")], texts)
    flags = samples.references([step("not_number", reader=reader)], texts)
    for text, value, flag in zip(texts, values, flags, strict=True):
        if flag is not REFUSED:
            wanted = outcome(read, text)
            assert flag == (wanted is None), text
            assert value == pytest.approx(np.nan if flag else wanted, 1e-15, nan_ok=True), text
    assert flags.count(REFUSED) < len(texts) / 4


@pytest.mark.parametrize("form", [None, *samples.FORMATS])
def test_a_date_is_read_or_rejected_as_pandas_does(form):
    (own,) = portable(step("date", part="status", format=form, utc=True))
    statuses = set()
    for text in samples.formatted_dates(form, 150) if form else samples.iso_dates(600):
        date = dates.from_text(text, own)
        statuses.add(date.status)
        if date.status == dates.UNKNOWN:
            continue
        wanted = outcome(lambda t: pd.to_datetime([t], format=form, utc=True).values[0], text)
        if date.status == dates.READ:
            seconds = wanted.astype("M8[s]")
            assert seconds.astype(int) == date.days * 86_400 + date.second, text
            assert (wanted - seconds).astype("m8[ns]").astype(int) == date.nanosecond, text
        else:
            assert wanted is None if date.status == dates.NO_DATE else np.isnat(wanted), text
    assert len(statuses) == 4


@pytest.mark.parametrize("unit", dates.PER_SECOND)
def test_a_count_of_ticks_is_split_as_pandas_does(unit):
    counts = np.random.default_rng(0).integers(-(2**33), 2**33, 200) * dates.PER_SECOND[unit] + 1
    date = dates.from_count(np.append(counts, dates.NOT_A_TIME), unit)
    wanted = pd.DatetimeIndex(counts.view(f"M8[{unit}]"))
    assert date.status.tolist() == [dates.READ] * 200 + [dates.MISSING]
    assert (date.days[:-1] == wanted.values.astype("M8[D]").astype(int)).all()
    assert (date.second[:-1] == wanted.hour * 3600 + wanted.minute * 60 + wanted.second).all()
    assert (date.nanosecond[:-1] == wanted.microsecond * 1000 + wanted.nanosecond).all()


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (step("search", pattern=r"(a)\1"), "back-reference"),
        (step("search", pattern="a(?!b)"), "look-around"),
        (step("search", pattern="a.{20}$"), "states"),
        (step("search", pattern="("), "not a regular expression"),
        (step("replace_pattern", pattern="a+b", new=""), "engine"),
        (step("replace_pattern", pattern="(a)", new=r"\1"), "backslash"),
        (step("replace", old="", new="-"), "empty"),
        (step("date", part="days", format="%d %b %Y"), "date format"),
        (step("swapcase"), "swapcase"),
    ],
)
def test_a_step_without_an_exact_form_is_refused(own, message):
    with pytest.raises(UnsupportedError, match=message):
        portable(own)
