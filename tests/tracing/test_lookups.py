"""`map`, `replace`, `isin`, dummies, `merge` and categories, against pandas."""

import collections

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import blockers
from tests.support.words import assert_follows_words, cases, words

RATES = {"gold": 1.5, "free": 0.0, "a": 2.0}
NAMES = {"gold": "G", "free": "F", "": "E"}
COUNTS = collections.defaultdict(int, gold=3, a=1)
TABLE = pd.DataFrame(
    {
        "s": ["gold", "free", "a", np.nan],
        "rate": [1.5, 2, 3, 4],
        "k": [1, 2, 3, 4],
        "name": ["G", "F", None, "N"],
        "flag": [True, False, True, True],
    }
)
PAIRS = pd.DataFrame(
    {"t": ["gold", "gold", "a", np.nan, "free"], "n": [0, 1, 2, 3, 10], "v": [1.0, 2, 3, 4, 5]}
)
BIG = pd.DataFrame(
    {
        "n": np.arange(50000) * 2,
        "s": [f"k{i}" for i in range(49999)] + ["gold"],
        "v": np.arange(50000) / 7,
    }
)
COLUMNS = ["x", "s_gold", "s_free", "s_", "s_nan", "t_a", "t_never"]


def added_in_a_loop(d):
    e = pd.get_dummies(d[["x", "s", "t"]])
    for c in COLUMNS:
        if c not in e.columns:
            e[c] = 0
    return e[COLUMNS].astype(float)


def added_by_difference(d):
    e = pd.get_dummies(d[["x", "s", "t"]])
    for c in set(COLUMNS) - set(e.columns):
        e[c] = 0
    return e[COLUMNS].astype(float)


@cases(
    lambda d: pd.get_dummies(d[["s"]], dummy_na=True, dtype=int).reindex(
        columns=COLUMNS, fill_value=0
    ),
    lambda d: pd.get_dummies(d.n, "n", dummy_na=True, dtype=int).reindex(
        columns=["n_1", "n_1.0"], fill_value=0
    ),
    lambda d: d.t.map(collections.defaultdict(lambda: -1, RATES)),
    lambda d: d.t.astype(pd.CategoricalDtype(["a", "gold"])).cat.rename_categories({"a": "A"}),
    lambda d: d.s.map(RATES),
    lambda d: d.s.map(NAMES),
    lambda d: d.s.map({"gold": 1, "a": 2}),
    lambda d: d.s.map({"gold": True, "a": False}),
    lambda d: d.s.map({"gold": 1, np.nan: 2}),
    lambda d: d.s.map({"gold": 1, None: 2}),
    lambda d: d.s.map({"gold": 1, np.nan: 2}, na_action="ignore"),
    lambda d: d.s.map({"gold": 1, "a": "x"}).isin([1]),
    lambda d: d.s.map({"gold": None, "a": "x"}).isna(),
    lambda d: d.s.map({}),
    lambda d: d.s.map(pd.Series(RATES)),
    lambda d: d.s.map(COUNTS),
    lambda d: d.s.map(RATES.get),
    lambda d: d.s.map(str.lower, na_action="ignore"),
    lambda d: d.s.map(len),
    lambda d: d.n.map({1: "a", 2: "b"}),
    lambda d: d.x.map({1: 5, 2.5: 6, np.nan: 7}),
    lambda d: d.b.map({True: "y", False: "n"}),
    lambda d: d.b.map({1: "y", 0: "n"}),
    lambda d: d.n.map({True: "y", False: "n"}),
    lambda d: d.n.map({"1": 4}),
    lambda d: d.s.map(NAMES).str.lower(),
    lambda d: d.s.map(NAMES).str.startswith("G"),
    lambda d: d.s.map(RATES).fillna(0).astype(int),
    lambda d: d.s.replace("gold", "G"),
    lambda d: d.s.replace({"gold": "free", "free": "gold"}),
    lambda d: d.s.replace(["", "nan"], np.nan).fillna("u"),
    lambda d: d.s.replace(np.nan, "u"),
    lambda d: d.s.replace({None: "u"}),
    lambda d: d.s.replace("", None).isna(),
    lambda d: d.t.replace({"gold": 1, "free": 2, "a": 3, "": 4, "B": 5}).astype(float),
    lambda d: d.s.replace(r"^\s*$", np.nan, regex=True),
    lambda d: d.s.replace(r"[\$,]", "", regex=True),
    lambda d: d.s.replace({",": "", "-": "_"}, regex=True),
    lambda d: d.replace("gold", "G").s,
    lambda d: d[["s", "x"]].replace({"s": {"gold": "G"}}),
    lambda d: d[["s", "x"]].replace([np.inf, 0], np.nan),
    lambda d: d.x.replace({0: 1, 1: 0}),
    lambda d: d.n.replace(0, np.nan),
    lambda d: d.n.replace({0: "z"}).isin(["z", 1]),
    lambda d: d.b.replace({True: 1, False: 0}),
    lambda d: d.s.isin(["gold", ""]),
    lambda d: d.s.isin(["gold", np.nan]),
    lambda d: d.s.isin(["gold", None]),
    lambda d: d.x.isin([np.nan, 1]),
    lambda d: d.x.isin([None, 1]),
    lambda d: d.n.isin(["1", 2.0, True]),
    lambda d: d.s.where(d.s.isin(["gold"]), "other"),
    lambda d: d.s.fillna("u"),
    lambda d: d.s.fillna(d.t),
    lambda d: d.s.fillna(0).isin([0]),
    lambda d: pd.get_dummies(d[["x", "s", "t"]]).reindex(columns=COLUMNS, fill_value=0).astype(int),
    lambda d: pd.get_dummies(d.s).reindex(columns=["gold", "q"], fill_value=0).astype(int),
    lambda d: (
        pd.get_dummies(d, columns=["n", "x", "b"])
        .reindex(columns=["n_1", "x_2.5", "x_1.0", "x_1", "b_True"], fill_value=0)
        .astype(int)
    ),
    lambda d: pd.get_dummies(
        d.s.astype(pd.CategoricalDtype(["gold", "a"])), drop_first=True, prefix="p"
    ),
    lambda d: pd.get_dummies(pd.Categorical(d.s, ["gold", "a"])),
    lambda d: pd.get_dummies(pd.cut(d.x, [0, 1, 5], labels=["l", "h"])),
    added_in_a_loop,
    added_by_difference,
    lambda d: d.merge(TABLE, on="s", how="left")[["rate", "k", "name"]],
    lambda d: d.merge(TABLE, on="s", how="left").flag.fillna(False).astype(int),
    lambda d: d.merge(TABLE, left_on="t", right_on="s", how="left")[["s_y", "rate"]],
    lambda d: d.merge(PAIRS, how="left").v,
    lambda d: d.merge(PAIRS, on=["t", "n"], how="left", validate="m:1").v,
    lambda d: d.join(TABLE.set_index("s"), on="s").rate,
    lambda d: d.join(PAIRS.set_index(["t", "n"]).v, on=["t", "n"]).v,
    lambda d: d.merge(TABLE.set_index("s").rate, left_on="s", right_index=True, how="left").rate,
    lambda d: d.merge(TABLE.set_index("s"), on="s", how="left").rate,
    lambda d: d.merge(TABLE[["k", "rate"]], left_on="x", right_on="k", how="left")[["k", "rate"]],
    lambda d: d.merge(BIG, on=["s", "n"], how="left").v,
    lambda d: pd.Categorical(d.s, categories=["gold", "a"]).codes,
    lambda d: d.s.astype(pd.CategoricalDtype(["a", "gold"], ordered=True)) > "a",
    lambda d: d.s.astype("category").cat.set_categories(["gold", "a"]).cat.codes,
    lambda d: d.s.astype(pd.CategoricalDtype(["a", "gold"])).cat.add_categories("u").fillna("u"),
    lambda d: pd.cut(d.x, [0, 1, 5], labels=["l", "h"]).astype(str),
    lambda d: pd.cut(d.x, [0, 1, 5], labels=[1, 2]).astype(int),
    lambda d: pd.cut(d.x, [0, 1, 5], labels=[1, 2]).astype(float),
    lambda d: pd.cut(d.x, [0, 1, 5], labels=["l", "h"]).map({"l": 1, "h": 2}).astype(float),
    lambda d: pd.cut(d.x, [0, 1, 5]).cat.codes,
    lambda d: (pd.cut(d.x, [0, 1, 5], labels=["l", "h"]).astype(str) + "_" + d.t).isin(
        ["l_gold", "h_a"]
    ),
)
def test_a_look_up_gives_what_pandas_gives(function):
    assert_follows_words(function)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda d: pd.get_dummies(d), "get_dummies"),
        (lambda d: pd.get_dummies(d).values, "get_dummies"),
        (lambda d: pd.get_dummies(d)["s_gold"], "get_dummies"),
        (lambda d: pd.get_dummies(d.s).sum(axis=1), "get_dummies"),
        (lambda d: pd.get_dummies(d).reindex(columns=COLUMNS), "0 or missing"),
        (
            lambda d: pd.get_dummies(d, drop_first=True).reindex(columns=COLUMNS, fill_value=0),
            "drop_first",
        ),
        (lambda d: d.s.astype("category").cat.codes, "Which categories"),
        (lambda d: d.merge(TABLE, on="s").rate, "inner"),
        (lambda d: d.merge(PAIRS, on="t", how="left").v, "twice"),
        (lambda d: d.s.map(d.s.value_counts()), "other rows"),
    ],
)
def test_what_depends_on_the_batch_is_refused(function, what):
    assert what in " ".join(blocker.what for blocker in blockers(function, words()))
