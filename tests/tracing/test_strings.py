"""The methods of `Series.str`, comparisons and casts, against pandas."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers, converted
from tests.support.words import assert_follows_words, cases, words


def split_into_columns(d):
    d[["p", "q"]] = d.s.str.split("-", n=1, expand=True)
    return d[["p", "q"]].fillna("?").isin(["AB", "?", "7"])


@cases(
    lambda d: d.x.where(d.s.str.contains("g"), 0),
    lambda d: d.s.str.replace({"g": "G", "o": "0"}),
    lambda d: d.s.str.split(",").apply(lambda p: len(p) if isinstance(p, list) else 0),
    lambda d: d.s.str.lower(),
    lambda d: d.s.str.upper().str.len(),
    lambda d: d.s.str.strip(),
    lambda d: d.s.str.strip(to_strip="g "),
    lambda d: d.s.str.lstrip("0"),
    lambda d: d.s.str.len(),
    lambda d: d.s.str.zfill(width=4),
    lambda d: d.s.str.removeprefix("AB-"),
    lambda d: d.s.str[0],
    lambda d: d.s.str[-2],
    lambda d: d.s.str[1:3],
    lambda d: d.s.str.slice(stop=2),
    lambda d: d.s.str.slice(0, 2, 1),
    lambda d: d.s.str.isdigit(),
    lambda d: d.s.str.isupper(),
    lambda d: d.s.str.startswith("g"),
    lambda d: d.s.str.startswith(("g", "A")),
    lambda d: d.s.str.startswith(""),
    lambda d: d.s.str.startswith("g").astype(int),
    lambda d: d.s.str.startswith("g").astype(float),
    lambda d: ~d.s.str.startswith("g"),
    lambda d: d.s.str.startswith("g") & d.b,
    lambda d: d.s.str.startswith("g").fillna(True).astype(int),
    lambda d: d.s.str.startswith("g") * 2,
    lambda d: d.s.str.startswith("g") + d.t.str.endswith("e"),
    lambda d: d.s.str.endswith("d", na=True),
    lambda d: d.s.str.contains("ol"),
    lambda d: d.s.str.contains("a.c", regex=False),
    lambda d: d.s.str.contains("GO", case=False, na=False),
    lambda d: d.s.str.contains("go", False, 0, True),
    lambda d: d.s.str.contains("^g|[0-9]$", flags=re.I),
    lambda d: d.s.str.contains(r"\d"),
    lambda d: d.s.str.contains(""),
    lambda d: d.s.str.match("g|f"),
    lambda d: d.s.str.match("G", case=False, na=False),
    lambda d: d.s.str.fullmatch("g.*|a"),
    lambda d: d.s.str.count(" ") + 1,
    lambda d: d.s.str.count(r"\."),
    lambda d: d.s.str.count("[0-9]"),
    lambda d: d.s.str.count("[a-z]+"),
    lambda d: d.s.str.count(r"\S+"),
    lambda d: d.s.str.find("o"),
    lambda d: d.s.str.replace("o", "0"),
    lambda d: d.s.str.replace(".", ""),
    lambda d: d.s.str.replace("[^0-9]", "", regex=True),
    lambda d: d.s.str.replace(r"\s+", " ", regex=True),
    lambda d: d.s.str.replace(r"\$|,", "", regex=True),
    lambda d: d.s.str.replace("G", "", case=False),
    lambda d: d.s.str.replace(pat="o", repl="", n=-1),
    lambda d: d.s.str.split().str.len(),
    lambda d: d.s.str.split().str[0],
    lambda d: d.s.str.split(" ").str[1],
    lambda d: d.s.str.split("-", n=1).str.get(-1),
    lambda d: d.s.str.split(".").str[0],
    lambda d: d.s.str.split(", ").str[1].str.split(".").str[0],
    lambda d: d.s.str.split("-", expand=True)[0],
    lambda d: d.s.str.split("-", expand=True)[1],
    lambda d: d.s.str.split("-", n=1, expand=True),
    lambda d: d.s.str.rsplit("-", n=1).str[-1],
    lambda d: d.s.str.partition("-")[0],
    lambda d: d.s.fillna("").str.split().apply(len),
    lambda d: d.s.fillna("").str.split("-").map(lambda p: p[0]),
    split_into_columns,
    lambda d: d.s.str.extract(r" ([A-Za-z]+)\.", expand=False).map({"Mr": 1}),
    lambda d: d.s.str.extract(r"(\d+)").astype(float),
    lambda d: d.s.str.extract(r"([A-Za-z])")[0],
    lambda d: d.s.str.extract(r"^([A-Z]+)", expand=False),
    lambda d: d.s.str.extract(r"(gold|free)", expand=False),
    lambda d: d.s.str.get_dummies("|").reindex(columns=["gold", "free", "a", "nan"], fill_value=0),
    lambda d: d.s.str.cat(d.t, sep="_").isin(["gold_gold"]),
    lambda d: d.s.str.cat(d.t, sep="_", na_rep="?").isin(["gold_gold", "?_?"]),
    lambda d: (d.s + "_" + d.t).isin(["gold_gold", "a_a"]),
    lambda d: ("<" + d.s).str.len(),
    lambda d: d[["s", "t"]].fillna("?").agg("_".join, axis=1).isin(["gold_gold"]),
    lambda d: d[["s", "t"]].astype(str).apply(lambda r: "_".join(r), axis=1).isin(["gold_gold"]),
    lambda d: d.apply(lambda r: f"{r.s}_{r.t}", axis=1).isin(["gold_gold", "nan_nan", "None_None"]),
    lambda d: d.apply(lambda r: f"{r.s}_{r.t}", axis=1).isin(["gold_gold", "nan_nan"]),
    lambda d: d.apply(lambda r: f"{r.s}_{r.t}", axis=1).isin(["gold_gold", "nan_nan"]),
    lambda d: d.s == "gold",
    lambda d: d.s != "",
    lambda d: d.s == d.t,
    lambda d: d.s.str.lower() != d.t,
    lambda d: d.apply(lambda r: r.s == r.t, axis=1),
    lambda d: d.s == 1,
    lambda d: d.t > "b",
    lambda d: d.t.fillna("") <= "free",
    lambda d: d.s.astype(str),
    lambda d: d.s.astype(str).str.len(),
    lambda d: d.s.astype(float),
    lambda d: d.s.astype(int),
    lambda d: d.s.astype("Int64"),
    lambda d: d.s.astype(bool),
    lambda d: d.s.astype(object).str.len(),
    lambda d: d.s.astype(object).str.contains("g"),
    lambda d: d.s.astype(object).astype(str) == "nan",
    lambda d: d.s.astype("category") == "gold",
    lambda d: d.s.astype("category").str.upper(),
    lambda d: d.s.astype("string").str.len(),
    lambda d: d.s.astype("string").str.contains("g"),
    lambda d: d.s.astype("string").str.lower().fillna("z"),
    lambda d: d.s.astype("string").str.split("-").str[0],
    lambda d: pd.to_numeric(d.s),
    lambda d: pd.to_numeric(d.s, errors="coerce"),
    lambda d: d[["s", "t"]].apply(pd.to_numeric, errors="coerce"),
)
def test_a_string_operation_gives_what_pandas_gives(function):
    assert_follows_words(function)


def test_a_number_past_the_largest_float_is_read_as_this_pandas_reads_it():
    data = pd.DataFrame({"s": ["12e456", "-9e999", "inf", "1e308", "x"]})
    assert assert_follows(lambda d: pd.to_numeric(d.s, errors="coerce"), data)


@pytest.mark.parametrize(
    "pattern",
    [
        r" ([a-c]+)\.",
        r"(\d+)",
        r"([0-9]+)a",
        r"a(\d)",
        r"^a([^.]+)",
        r"(\d+)$",
        r"\.(.+)",
        "(ab|b|a1)",
    ],
)
def test_a_group_is_right_or_beyond_a_limit(pattern):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": ["".join(rng.choice(list("ab12 ..\n"), 6)) for _ in range(60)]})
    data.loc[len(data)] = "a1 b.a 2a3"
    export = converted(lambda d: d.s.str.extract(pattern, expand=False), data)
    found = 0
    for row, want in enumerate(data.s.str.extract(pattern, expand=False).fillna("?")):
        try:
            got = export(data.iloc[[row]]).fillna("?").item()
        except ValueError as error:
            assert "but not at the first" in str(error)
        else:
            assert got == want
            found += got != "?"
    assert found


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda d: d.s.str.split(expand=True).iloc[:, -1], "Which columns split"),
        (lambda d: d.s.str.extract("(a+b+)"), "A group is taken"),
        (lambda d: d.s.str.findall("a").str.len(), "findall"),
        (lambda d: d.s > d.t, "applied to strings"),
        (lambda d: d.s.str.get_dummies(), "other rows"),
    ],
)
def test_what_no_recipe_can_say_is_refused(function, what):
    assert what in " ".join(blocker.what for blocker in blockers(function, words()))
