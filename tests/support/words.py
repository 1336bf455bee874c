"""Frames of awkward strings, and a comparison that asks pandas as an export's reference does."""

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, converted

WORDS = [
    "Li-Smith, Mr. John",
    *("gold", "Gold", " gold ", "GOLD\t", "free", "silver", "", " ", "a", "new york", "a  b c"),
    *("Zürich", "東京", "AB-123-x", "AB-7", "-", "x@y.com", "a,b", "b", "nan"),
    *("12", "007", "-3", " 4 ", "2.5", "1e3", "None", "a.c", "gold|free", np.nan),
]


def words(seed=0):
    """`s` and `t` hold strings, `x` floats, `n` integers and `b` truth values."""
    rng, rows = np.random.default_rng(seed), len(WORDS) + 3
    numbers = [np.nan, 0, -1, 2.5, 0.5, 1, 2, 3, 100.25, -7.5]
    return pd.DataFrame(
        {
            "s": [*WORDS, "gold", np.nan, "free"],
            "t": [*rng.choice(["gold", "free", "a", "", "B"], rows - 3), "gold", np.nan, np.nan],
            "x": rng.permutation(np.resize(numbers, rows)),
            "n": rng.permutation(np.resize([0, 1, 2, 3, -4, 10, 501, 2134, 94110, -120], rows)),
            "b": rng.random(rows) < 0.5,
        }
    )


def assert_follows_words(function):
    """pandas holds None only in a column of objects, and any other strings in one of `str`."""
    data = words()
    export = converted(function, data)
    assert assert_follows(function, data, export)
    nones = data.iloc[[0, 0, 0, 0]].astype({"s": object, "t": object}).reset_index(drop=True)
    nones.loc[[1, 3], "s"], nones.loc[[2, 3], "t"] = None, None
    assert_follows(function, nones, export)


def cases(*functions):
    """Each is named by its line."""
    return pytest.mark.parametrize(
        "function", functions, ids=lambda function: f"line {function.__code__.co_firstlineno}"
    )
