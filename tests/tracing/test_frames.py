"""The structure of frames: their columns, their index, and what asks about the whole batch."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.followed import assert_follows, blockers, converted

ROWS = pd.DataFrame(
    {
        "a": [1.5, np.nan, -2.0, 0.0, 7.0, np.nan],
        "b": [4.0, 2.5, np.nan, 1.0, -1.0, np.nan],
        "n": [3, 0, -1, 8, 2, 5],
        "Plan Name": ["x", "y", None, "new", "x", "z"],
    }
)
P = "Plan Name"
FITTED = pd.DataFrame(
    {"rate": [0.5, 2.0, 3.0], "rank": [1, 2, 3], "word": list("pqr")}, list("xyz")
)
STORED = pd.DataFrame(columns=["n", f"{P}_x", f"{P}_y", "other"])
KNOWN = {"x", "y", "z"}


def changing(change):
    def run(X):
        change(X)
        return X

    return run


def _filled_in(X):
    out = pd.DataFrame()
    out["twice"] = X["n"].to_numpy() * 2
    out["one"] = 1
    out["a"] = X["a"]
    return out


def _put_back(X):
    high, low = X[X["n"] > 2].copy(), X[~(X["n"] > 2)].copy()
    high["score"], low["score"], low["extra"] = high["a"] * 2, 1, low["n"]
    return pd.concat([high, low])


def _with_variables(X):
    limit, names = 2, ["x", "z"]  # noqa: F841
    return X.eval("n > @limit & `Plan Name` in @names | -1 <= a < 1")


def _by_id(X):
    X = X.set_index(P)
    X["c"] = X["a"] + X["b"]
    X.loc[X["n"] > 2, "c"] = 0
    return pd.DataFrame({"id": X.index, "c": X["c"].to_numpy()})


FOLLOWED = [
    lambda X: pd.DataFrame(X["a"] + X["b"], columns=["sum"]),
    lambda X: pd.DataFrame(X, columns=["n", "absent"]),
    lambda X: pd.DataFrame({"a": X["a"].values, "k": "word"}, X.index, ["k", "a", "absent"]),
    lambda X: pd.DataFrame(X[["a", "n"]].values, columns=["p", "q"], dtype="float32"),
    lambda X: pd.DataFrame([(a, n) for a, n in zip(X["a"], X["n"], strict=True)], columns=[5, 6]),
    lambda X: pd.DataFrame([{"n": n} for n in X["n"]], index=pd.RangeIndex(len(X))),
    lambda X: pd.DataFrame(X[X["n"] > 2][["a", "n"]], index=X.index),
    lambda X: pd.DataFrame(0, X.index, ["p", "q"]),
    lambda X: pd.Series(X.loc[X["n"] > 2, "a"], X.index, name="kept"),
    lambda X: X.apply(lambda row: pd.Series({"p": row["a"], "q": 1}, ["q", "r"]), axis=1),
    _filled_in,
    lambda X: pd.concat([X["a"], X["a"] + X["b"], None, X[["n"]], X["b"] * X["n"]], axis=1),
    lambda X: pd.concat({"p": X["a"], "q": X["n"]}, axis=1),
    lambda X: pd.concat([pd.DataFrame(), X, X["a"]], axis=1, ignore_index=True),
    lambda X: _put_back(X).sort_index(),
    lambda X: _put_back(X).loc[X.index],
    lambda X: pd.concat([X["a"][X["n"] > 2], X["n"][X["n"] <= 2]]).reindex(X.index),
    lambda X: X["n"][X["a"] > 0].reindex(X.index, fill_value=-5),
    lambda X: X["a"].dropna().reindex(X.index),
    lambda X: X.set_index(P).assign(c=lambda d: d["a"] * 2).reset_index(),
    lambda X: X.reset_index().drop(columns="index"),
    _by_id,
    lambda X: FITTED.reindex(X[P]).set_index(X.index),
    lambda X: FITTED["rank"].reindex(X[P], fill_value=0).to_numpy(),
    lambda X: FITTED.loc[X[P]].reset_index(drop=True),
    lambda X: FITTED.loc[X[P].values, "rank"].values,
    lambda X: FITTED["rate"][X[P]].set_axis(X.index),
    lambda X: FITTED.index.get_indexer(X[P]),
    lambda X: STORED.align(pd.get_dummies(X, dtype=int), "left", axis=1, fill_value=0)[1],
    lambda X: pd.get_dummies(X, dtype=int).align(STORED, "right", axis=1, fill_value=0)[0],
    lambda X: X.align(STORED, axis=1)[0],
    lambda X: X.set_axis(X.columns.str.lower().str.replace(" ", "_"), axis=1),
    lambda X: X.loc[:, ~X.columns.str.startswith("Plan")],
    lambda X: X[["a", "b", "n"]].bfill(axis=1),
    lambda X: X[["a", "b"]].ffill(axis=1),
    lambda X: X[[P]].assign(other="none").bfill(axis=1),
    lambda X: X.convert_dtypes(),
    changing(lambda X: X.update(X[["b"]].rename(columns={"b": "a"}))),
    changing(lambda X: X.update(X.loc[X["n"] > 2, "a"] * 10)),
    lambda X: X[["a", "b", "n"]].agg(["sum", "max"], axis=1),
    lambda X: X[["a", "n"]] - {"n": 1, "a": 0.5},
    lambda X: X.eval("a - 3 * n / (b ** 2 + 1) + log1p(abs(a)) // 2"),
    lambda X: X.eval("c = a + b\nd = c.fillna(0) > n"),
    lambda X: X.eval("`Plan Name` != 'x' and not n == [0, 8]"),
    changing(lambda X: X.eval("c = -n % 3", inplace=True)),
    _with_variables,
    lambda X: X.query("n > 2")["a"].reindex(X.index),
    *(lambda X, e=e: scipy.stats.yeojohnson(X["a"], e) for e in (0, 0.4, 2)),
    *(lambda X, e=e: scipy.stats.boxcox(X["n"], lmbda=e) for e in (0, -0.5)),
    lambda X: scipy.special.boxcox1p(X[["a", "n"]], 0.15),
    lambda X: scipy.special.inv_boxcox(X["a"], 0.3) + scipy.special.inv_boxcox1p(X["b"], 0),
]


@pytest.mark.parametrize("function", FOLLOWED, ids=lambda own: str(own.__code__.co_firstlineno))
def test_a_frame_is_arranged_as_pandas_does_it(function):
    assert len(assert_follows(function, ROWS)) >= 4


STEPS = [
    lambda X: X.assign(c=X.iloc[:, 0], d=1),
    lambda X: X.drop(columns=["a", "d"], errors="ignore"),
    lambda X: X.drop(X.columns[-1], axis=1),
    lambda X: X.rename(columns={"a": "b", "b": "a"}),
    lambda X: X.rename(str.upper, axis="columns"),
    lambda X: X.filter(regex="[a-cN]"),
    lambda X: X.filter(["n", "a", "absent"]),
    lambda X: X.add_suffix("_s"),
    lambda X: X.reindex(columns=["n", "c", "a"], fill_value=0),
    lambda X: X.select_dtypes("number"),
    lambda X: X.select_dtypes(exclude="float"),
    lambda X: X.sort_index(axis=1, ascending=False),
    lambda X: X.reset_index(drop=True),
    lambda X: X.loc[:, ~X.columns.duplicated()],
    lambda X: pd.concat([X, X.iloc[:, :1].add_prefix("c")], axis=1),
    lambda X: pd.DataFrame(X.select_dtypes("number").to_numpy()).add_prefix("a"),
    lambda X: X.set_index(X.columns[-1]).reset_index(),
    changing(lambda X: X.insert(1, "new", X.iloc[:, -1])),
]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=5))
def test_any_series_of_arrangements_is_as_in_pandas(steps):
    def function(X):
        for step in steps:
            X = step(X)
        return X.assign(last=X.shape[1])

    rows = ROWS.set_axis([9, 3, 7, 1, 4, 0])
    try:
        wanted = function(rows.copy())
    except (ValueError, IndexError, KeyError):
        assert blockers(function, rows)
    else:
        export = converted(function, rows)
        assert_follows(function, rows, export)
        assert export(rows).index.equals(wanted.index)


def _unknown_values(X):
    return set(X[P].dropna()) - KNOWN


def _columns_with_gaps(X):
    return X.columns[X.isna().any()]


@pytest.mark.parametrize(
    ("is_bad", "answered"),
    [
        (lambda X: X.isnull().sum().sum() > 0, [0, 3, 4]),
        (lambda X: X["a"].isna().sum() + X["b"].isna().sum(), [0, 3, 4]),
        (lambda X: X.size == 0 or (X.isna().sum() > 0).any(), [0, 3, 4]),
        (lambda X: len(X.columns[X.isna().sum() > 0]), [0, 3, 4]),
        (lambda X: X["a"].min() < 0, [0, 1, 3, 4, 5]),
        (lambda X: 5 < X["n"].max(), [0, 1, 2, 4, 5]),  # noqa: SIM300
        (lambda X: not X["n"].min() >= 0, [0, 1, 3, 4, 5]),
        (lambda X: not set(X[P].unique()) <= KNOWN, [0, 1, 4, 5]),
        (lambda X: not set(X["n"]).issubset(range(6)), [0, 1, 4, 5]),
        (lambda X: not KNOWN.issuperset(X[P]), [0, 1, 4, 5]),
        (_unknown_values, [0, 1, 2, 4, 5]),
        (lambda X: len(np.setdiff1d(X["n"], [0, 2, 3])) > 0, [0, 1, 4]),
        (lambda X: "new" in X[P].unique(), [0, 1, 2, 4, 5]),
        (lambda X: len(_columns_with_gaps(X)), [0, 3, 4]),
        (lambda X: not _columns_with_gaps(X).empty, [0, 3, 4]),
        (lambda X: _columns_with_gaps(X).tolist(), [0, 3, 4]),
    ],
)
def test_a_check_of_the_batch_rejects_just_the_rows_at_fault(is_bad, answered):
    def function(X):
        if found := is_bad(X):
            raise ValueError(f"Bad rows: {found}")
        return X["n"] * 2

    assert assert_follows(function, ROWS) == answered


def _constant_first(X):
    out = pd.DataFrame()
    out["one"] = 1
    out["a"] = X["a"]
    return out


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda X: X.drop([0], errors="ignore"), "drop of rows"),
        (lambda X: X.rename({0: 1}), "rename of rows"),
        (lambda X: X.filter(like="1", axis=0), "filter of rows"),
        (lambda X: X.reindex([0, 1]), "reindex of rows"),
        (lambda X: X.reset_index(), "The index"),
        (lambda X: X.sort_index(), "sort_index"),
        (lambda X: X.T, "transpose"),
        (lambda X: X.ffill(), "ffill"),
        (lambda X: X.dropna(), "dropna"),
        (lambda X: X[P].unique(), "unique"),
        (lambda X: X["n"] * len(X[P].unique()), "This count"),
        (lambda X: X["n"] * (len(X[P].unique()) > 1), "This count"),
        (lambda X: X[_columns_with_gaps(X)], "Which columns"),
        (lambda X: scipy.stats.zscore(X["a"]), "zscore"),
        (lambda X: scipy.stats.boxcox(X["a"])[0], "Finding the exponent"),
        (lambda X: pd.concat([X, X]), "Concatenating rows"),
        (_put_back, "Concatenating rows"),
        (lambda X: _put_back(X).reset_index(drop=True).sort_index(), "Concatenating rows"),
        (lambda X: X.assign(rate=FITTED["rate"].reindex(X[P])), "Matching rows by an index"),
        (lambda X: X["a"] + X.set_index("n")["b"], "Matching rows by an index"),
        (lambda X: FITTED.reindex(X.index), "Matching rows to a stored table"),
        (lambda X: X.set_index("n"), "index holds a column"),
        (lambda X: X.eval("a - a.mean()"), "mean"),
        (lambda X: X.eval("index + n"), "The name index"),
        (lambda X: pd.get_dummies(X).align(STORED, axis=1)[0], "get_dummies"),
        (
            lambda X: (
                pd.get_dummies(X)
                .drop(columns=f"{P}_x", errors="ignore")
                .reindex(columns=STORED.columns, fill_value=0)
            ),
            "get_dummies",
        ),
        (lambda X: pd.get_dummies(X).rename(columns={"a": "b", "b": "a"})["a"], "get_dummies"),
        (_constant_first, "A frame without rows"),
    ],
)
def test_what_depends_on_other_rows_is_refused_with_its_cause(function, cause):
    assert any(cause in found.what and found.advice for found in blockers(function, ROWS))


def test_a_row_in_none_of_the_concatenated_parts_is_beyond_the_export():
    export = converted(lambda X: pd.concat([X[X["a"] > 0], X[X["a"] <= 0]]).sort_index(), ROWS)
    assert export(ROWS.iloc[[0, 2]])["n"].tolist() == [3, -1]
    with pytest.raises(ValueError, match="in none, or in several"):
        export(ROWS)
