"""Dates and durations, operation by operation against pandas."""

import calendar
import datetime as dt

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers, converted

AS_OF = pd.Timestamp("2024-03-10 12:30:00.25")
HOLIDAYS = ["2024-12-25", "2000-02-29", "1999-12-31"]
EDGES = [
    *("1900-02-28 23:59:59", "1900-03-01", "1969-12-31 23:59:59.999999999", "1970-01-01"),
    *("1999-12-31", "2000-02-29", "2000-12-31 12:00", "2021-01-03 00:30", "2021-01-04 01:30"),
    *("2024-03-10 12:30:00.25", "2024-03-31 06:00", "2024-12-25", "2024-12-30", "2100-03-01"),
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)

    def moments():
        seconds = rng.integers(-(10**8), 2 * 10**9, 300) // (step := rng.choice([1, 86_400], 300))
        drawn = pd.to_datetime(seconds * step, unit="s").as_unit("ns")
        edges = pd.to_datetime([*EDGES, None], format="ISO8601").as_unit("ns")
        return pd.Series(drawn.append(edges))

    a, b = moments(), moments()
    b.iloc[-8:] = b.iloc[-8:].to_numpy()[::-1]
    return pd.DataFrame({"a": a, "b": b.dt.as_unit("us"), "n": rng.integers(-40, 400, len(a))})


def columns(*functions):
    return lambda X: pd.DataFrame({f"c{n}": own(X) for n, own in enumerate(functions)})


def shown(times):
    """Dates cannot be answers."""
    return (times - pd.Timestamp("2000-01-01")).dt.total_seconds()


def test_parts_are_pandas_own(frame):
    names = "year month day hour minute second microsecond nanosecond dayofweek weekday dayofyear"
    edges = [
        f"is_{span}_{end}" for span in ("month", "quarter", "year") for end in ("start", "end")
    ]
    names = [*names.split(), "quarter", "days_in_month", "is_leap_year", *edges]

    def parts(X):
        own = X["a"].dt
        found = pd.DataFrame({name: getattr(own, name) for name in names})
        found = found.assign(weekday_name=own.day_name(), month_name=own.month_name())
        found = found.assign(short=own.strftime("%b %d"), clock=own.strftime("%H:%M"))
        found["by_index"] = pd.DatetimeIndex(X["b"]).month
        return pd.concat([found, own.isocalendar().add_prefix("iso_")], axis=1)

    assert_follows(parts, frame)


def test_every_day_of_four_centuries_has_its_parts():
    days = np.arange("1999-12-01", "2401-02-01", dtype="M8[D]").astype("M8[s]")
    ends = np.array(["0001-01-01", "1600-12-31", "9999-12-31"], "M8[s]")
    data = pd.DataFrame({"a": np.concatenate([days, ends])})

    def parts(X):
        own = X["a"].dt
        return (own.year * 10**4 + own.month * 100 + own.day) * 100.0 + own.isocalendar().week

    assert (converted(parts, data)(data) == parts(data)).all()


def test_waves_of_parts_are_numpys_own_to_the_last_bit(frame):
    waves = columns(
        lambda X: np.sin(2 * np.pi * X["a"].dt.month / 12),
        lambda X: np.cos(2 * np.pi * X["a"].dt.hour / 24),
        lambda X: np.sin(2 * np.pi * X["a"].dt.dayofyear / 365.25),
    )
    pd.testing.assert_frame_equal(converted(waves, frame)(frame), waves(frame), check_exact=True)


def test_a_part_is_written_as_an_integer_as_in_a_batch_without_gaps(frame):
    def written(X):
        month = X["a"].dt.month
        dummies = pd.get_dummies(month, prefix="m").reindex(
            columns=["m_1", "m_2"], fill_value=False
        )
        return dummies.assign(
            month=month.astype(str),
            season=(month % 12 // 3 + 1).astype(str),
            old=X["a"].dt.year.astype(str) == "1999",
        )

    assert_follows(written, frame.dropna())


def test_a_missing_date_makes_no_integer(frame):
    good = assert_follows(lambda X: X["a"].dt.month.astype(int), frame.tail(4))
    assert len(good) == 3


def test_durations(frame):
    day = pd.Timedelta(days=1)
    durations = columns(
        lambda X: (X["a"] - X["b"]).dt.days,
        lambda X: (X["a"] - X["b"]).dt.seconds,
        lambda X: (AS_OF - X["b"]).dt.microseconds,
        lambda X: (X["a"] - AS_OF).dt.total_seconds(),
        lambda X: (X["a"] - dt.datetime(2020, 1, 1)).abs().dt.days,
        lambda X: (X["a"] - np.datetime64("2020-01-01")) / np.timedelta64(1, "h"),
        lambda X: (X["a"] - X["b"]) / (X["a"] - AS_OF),
        lambda X: (X["a"] - X["b"]) // pd.Timedelta(days=7),
        lambda X: (X["a"] - X["b"]) // pd.Timedelta(minutes=15),
        lambda X: ((X["a"] - X["b"]) % day).dt.total_seconds(),
        lambda X: (-(X["a"] - X["b"])).fillna(day).dt.days,
        lambda X: (X["a"] - X["b"]).clip(lower=pd.Timedelta(0), upper=day * 900).dt.days,
        lambda X: (X["a"] - X["b"]) > "30 days",
        lambda X: (X["a"].values - X["b"].values).astype("timedelta64[D]").astype(int),
        lambda X: ((X["a"] - X["b"]) / 30).dt.total_seconds(),
        lambda X: ((AS_OF - X["b"]) / 365.25).dt.total_seconds(),
        lambda X: X["a"].astype("int64"),
        lambda X: X["a"].astype("int64") // 10**9,
        lambda X: X["b"].astype("int64") // 10**9,
        lambda X: X["a"].astype("int64") / 1e9,
    )
    assert_follows(durations, frame, rtol=1e-15)


def test_moving_and_choosing_dates(frame):
    moved = [
        lambda X: X["a"] + pd.Timedelta(hours=5, minutes=30),
        lambda X: dt.timedelta(days=3) + X["a"],
        lambda X: X["a"] - pd.to_timedelta(X["n"], unit="D"),
        lambda X: X["a"] + pd.to_timedelta(X["n"].where(X["n"] > 0), unit="h"),
        lambda X: X["a"] + X["n"] * pd.Timedelta(weeks=1),
        lambda X: X["a"] + pd.DateOffset(years=1, months=-13, days=2),
        lambda X: X["a"] + pd.offsets.MonthEnd(0),
        lambda X: X["a"] - pd.offsets.MonthEnd(2),
        lambda X: X["a"] - pd.offsets.MonthBegin(1),
        lambda X: X["a"].dt.normalize(),
        lambda X: X["a"].dt.floor("15min"),
        lambda X: X["a"].dt.ceil("D"),
        lambda X: X["a"].dt.round("h"),
        lambda X: X["a"].astype("datetime64[s]"),
        lambda X: pd.to_datetime(X["a"].dt.date),
        lambda X: X["a"].fillna(X["b"]),
        lambda X: X["b"].fillna("2020-05-06"),
        lambda X: X["b"].where(X["n"] > 0),
        lambda X: X["a"].replace({pd.NaT: AS_OF, AS_OF: pd.NaT, np.inf: 0, "?": None}),
        lambda X: X["b"].mask(X["n"] > 0, AS_OF),
        lambda X: X["a"].clip(pd.Timestamp("1990-01-01"), AS_OF),
        lambda X: X[["a", "b"]].max(axis=1),
        lambda X: X[["a", "b"]].min(axis=1, skipna=False),
        lambda X: pd.Series(np.where(X["n"] > 9, X["a"], X["b"])),
        lambda X: pd.to_datetime(X["n"], unit="s"),
        lambda X: pd.to_datetime(X["n"] * 99_999_937, unit="ms"),
        lambda X: pd.to_datetime(X["n"], unit="D", origin="1899-12-30"),
        lambda X: X["n"].map({1: AS_OF, 7: pd.Timestamp("2001-01-01")}),
    ]
    assert_follows(columns(*(lambda X, own=own: shown(own(X)) for own in moved)), frame, rtol=1e-15)


def test_comparisons(frame):
    holidays = pd.to_datetime(HOLIDAYS)
    comparisons = columns(
        lambda X: X["a"] < X["b"],
        lambda X: X["a"] >= X["b"],
        lambda X: X["a"] != X["b"],
        lambda X: X["a"] <= AS_OF,
        lambda X: X["a"] > "2000-02-29",
        lambda X: X["a"] == "2000-02-29",
        lambda X: X["a"] == dt.date(2000, 2, 29),
        lambda X: X["a"] != pd.NaT,
        lambda X: X["a"].dt.date == dt.date(2000, 12, 31),
        lambda X: X["a"].dt.date < dt.date(2000, 12, 31),
        lambda X: X["a"].between("1999-12-31", AS_OF),
        lambda X: X["a"].isna(),
        lambda X: np.isnat(X["a"].values),
        lambda X: X["a"].clip(pd.Timestamp(0), AS_OF).dt.date.astype(str).isin(HOLIDAYS),
        lambda X: X["a"].isin(HOLIDAYS),
        lambda X: X["a"].isin([*holidays, AS_OF, pd.NaT]),
        lambda X: X["a"].dt.normalize().isin(holidays),
        lambda X: X["a"].dt.date.isin(set(holidays.date)),
        lambda X: X["a"].map(dict(zip(holidays, [1.5, 2.5, 3.5], strict=True))),
    )
    assert_follows(comparisons, frame)


def test_zones(frame):
    changes = pd.date_range("2024-03-31", periods=8, freq="30min")
    changes = changes.append(pd.date_range("2024-10-27", periods=8, freq="30min"))
    data = pd.concat([frame[frame["a"].dt.year.between(1971, 2099)], pd.DataFrame({"a": changes})])
    data = data[["a"]].reset_index(drop=True)

    def berlin(X):
        return X["a"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")

    zoned = columns(
        lambda X: shown(berlin(X).dt.tz_localize(None)),
        lambda X: (berlin(X) + pd.Timedelta(hours=1)).dt.hour,
        lambda X: shown(berlin(X).dt.normalize().dt.tz_convert(None)),
        lambda X: berlin(X) > "2024-03-31 03:00",
        lambda X: (berlin(X) - AS_OF.tz_localize("Asia/Tokyo")).dt.total_seconds(),
        lambda X: shown(X["a"].dt.tz_localize("-03:30").dt.tz_convert(None)),
        lambda X: shown(pd.Series(berlin(X).values)),
    )
    assert_follows(zoned, data)
    local = lambda X: shown(X["a"].dt.tz_localize("Europe/Berlin").dt.tz_convert(None))  # noqa: E731
    assert len(assert_follows(local, data.tail(16))) == 12


def test_nanoseconds_overflow_where_pandas_does():
    ends = ["1678-01-01", "1800-01-01", "2262-04-10 23:47:16", "2262-04-10 23:47:17"]
    data = pd.DataFrame({"a": pd.to_datetime(ends, format="ISO8601").as_unit("ns")})
    assert assert_follows(lambda X: (X["a"] - AS_OF).dt.days, data) == [1, 2, 3]
    assert assert_follows(lambda X: (X["a"] + pd.Timedelta(days=1)).dt.day, data) == [0, 1, 2]


TEXTS = [
    *("2024-02-29", "1969-12-31 23:59:59", "2024-03-10T12:30", "2024-03-10T12:30:00.25"),
    *("2024-01-01T23:30:00Z", "2024-01-01 01:00:00+05:30", "2023-02-30", "", "soon", None),
]


def assert_follows_each(function, data):
    """pandas reads a batch in one layout, so each row is a batch of its own."""
    export = converted(function, data)
    rows = (data.iloc[[row]].reset_index(drop=True) for row in range(len(data)))
    return [place for place, row in enumerate(rows) if assert_follows(function, row, export)]


@pytest.mark.parametrize(
    ("function", "answered"),
    [
        (lambda s: pd.to_datetime(s).dt.hour, 8),
        (lambda s: shown(pd.to_datetime(s, errors="coerce", format="ISO8601")), 8),
        (lambda s: pd.to_datetime(s, utc=True, errors="coerce").dt.hour, 10),
        (lambda s: pd.to_datetime(s.str.strip().str[:10], format="%Y-%m-%d").dt.day, 8),
        (lambda s: shown(s.fillna("2000-01-02").astype("datetime64[ns]")), 6),
        (lambda s: s.to_frame().apply(pd.to_datetime)["s"] > "2024-01-01 12:00", 8),
        (lambda s: s.apply(lambda v: pd.Timestamp(v).dayofweek), 8),
        (lambda s: s.map(lambda v: dt.datetime.fromisoformat(v).hour), 6),
        (lambda s: s.apply(lambda v: dt.datetime.strptime(v[:10], "%Y-%m-%d").weekday()), 6),
    ],
)
def test_texts_are_read_as_pandas_and_python_read_them(function, answered):
    data = pd.DataFrame({"s": TEXTS})
    assert len(assert_follows_each(lambda X: function(X["s"]), data)) == answered


def test_a_zone_may_be_removed_where_there_is_one():
    def days(X):
        moments = pd.to_datetime(X["s"])
        if moments.dt.tz is not None:
            moments = moments.dt.tz_localize(None)
        return shown(moments)

    assert len(assert_follows_each(days, pd.DataFrame({"s": TEXTS}))) == 8


def test_a_text_that_only_pandas_might_read_is_a_limit():
    data = pd.DataFrame({"s": ["March 5, 2024"]})
    export = converted(lambda X: pd.to_datetime(X["s"], errors="coerce").dt.month, data)
    with pytest.raises(ValueError, match="ISO 8601"):
        export(data)


def test_dates_are_made_of_numbers():
    data = pd.DataFrame({"year": [2024, 2023, 1999, 2000], "month": [2, 2, 12, 13], "day": 29})
    assert assert_follows(lambda X: shown(pd.to_datetime(X)), data) == [0, 2]
    assert_follows(lambda X: shown(pd.to_datetime(X.assign(hour=30), errors="coerce")), data)
    assert_follows(lambda X: shown(pd.to_datetime({"year": X["year"], "month": 2, "day": 1})), data)
    by_row = lambda X: X.apply(lambda r: dt.date(r.year, r.month, r.day).weekday(), axis=1)  # noqa: E731
    assert assert_follows(by_row, data) == [0, 2]
    data = pd.DataFrame({"n": [20240229, 19991231]})
    assert_follows(lambda X: shown(pd.to_datetime(X["n"], format="%Y%m%d")), data)
    assert_follows(lambda X: shown(pd.to_datetime(X["n"].astype(str), format="%Y%m%d")), data)


def test_one_rows_dates(frame):
    holidays = set(pd.to_datetime(HOLIDAYS).date)

    def features(row):
        a, b = row["a"], row["b"]
        if pd.isna(a) or b is pd.NaT:
            return pd.Series([-1.0] * 8)
        age = b.year - a.year - ((b.month, b.day) < (a.month, a.day))
        gap, due = b.date() - a.date(), a + dt.timedelta(days=row["n"])
        flags = [a.date() in holidays, a.strftime("%A") == "Monday", max(a, b) > AS_OF]
        numbers = [age, gap.days, due.isocalendar()[1], (b - a).total_seconds(), b.timestamp()]
        return pd.Series([float(own) for own in (*flags, *numbers)])

    assert_follows(lambda X: X.apply(features, axis=1), frame)
    assert_follows(lambda X: X["a"].apply(lambda a: a.month), frame)


def test_one_value_has_its_own_type(frame):
    starts = {1: dt.date(2020, 1, 31), 7: dt.date(2021, 5, 6), 9: None}
    names = ["", *"JFMAMJJASOND"]

    def start(n):
        own = starts.get(n % 10)
        return own.weekday() if own else -1

    functions = columns(
        lambda X: X["a"].apply(lambda a: isinstance(a, pd.Timestamp)),
        lambda X: X["a"].apply(lambda a: isinstance(a.date(), dt.datetime)),
        lambda X: X["a"].apply(lambda a: 1 if a else 0),
        lambda X: X["a"].apply(lambda a: hasattr(a.date(), "hour")),
        lambda X: X["a"].apply(lambda a: (a - a.replace(day=1, hour=0, microsecond=0)).seconds),
        lambda X: X["a"].apply(lambda a: a.round("h").hour),
        lambda X: X["a"].dt.month.apply(lambda m: names[m] if m > 0 else ""),
        lambda X: (X["a"] - X["a"].dt.normalize()).apply(bool),
        lambda X: X["n"].apply(start),
        lambda X: X["a"].map(pd.Timestamp.toordinal),
        lambda X: X["a"].apply(lambda a: calendar.day_name[a.weekday()]),
        lambda X: (pd.to_datetime(X["a"].values) - AS_OF).days,
        lambda X: pd.to_numeric(X["a"]),
    )
    assert_follows(functions, frame.dropna())
    assert_follows(lambda X: X["a"].apply(lambda a: isinstance(a, pd.Timestamp)), frame)
    assert_follows(lambda X: X["a"].map(dt.datetime.toordinal), frame)


def test_a_format_with_an_offset():
    data = pd.DataFrame({"s": ["2024-01-01T23:30:00Z", "2024-01-01T01:00:00+05:30", "x", None]})

    def hours(X):
        return pd.to_datetime(X["s"], format="%Y-%m-%dT%H:%M:%S%z", utc=True).dt.hour

    assert assert_follows_each(hours, data) == [0, 1, 3]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda X: (pd.Timestamp.now() - X["a"]).dt.days, "clock"),
        (lambda X: X["a"].dt.time == dt.time(0), "dt.time"),
        (lambda X: X["a"] < "today", "clock"),
        (lambda X: X["a"].apply(lambda a: getattr(a, "value", 0)), "Timestamp.value"),
        (lambda X: X["a"] < "12:00", "clock"),
        (lambda X: (X["a"] - X["a"].min()).dt.days, "other rows"),
        (lambda X: (X["a"] + pd.offsets.BDay(2)).dt.day, "BusinessDay"),
        (lambda X: X["a"].apply(lambda a: a.to_pydatetime().timestamp()), "time zone"),
    ],
)
def test_what_a_row_does_not_settle_is_refused(frame, function, reason):
    assert reason in " ".join(own.what for own in blockers(function, frame))
