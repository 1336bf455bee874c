"""Loops that ask the batch a question about each column."""

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers

_RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(_RNG.choice([1.5, -2, 7, np.nan], (12, 30), p=[0.4, 0.1, 0.4, 0.1])).add_prefix(
    "c"
)
MEDIANS = WIDE.median().to_dict()


def _filled(X):
    for name in X.columns:
        if X[name].isna().any():
            median = MEDIANS[name]
            X[name] = X[name].fillna(median)
    return X


def _filled_and_clipped(X):
    for name, median in list(MEDIANS.items())[:8]:
        gaps = X[name].isna()
        if gaps.sum() > 0:
            X.loc[gaps, name] = median
        if not (X[name] < 0).any():
            continue
        X.loc[X[name] < 0, name] = 0
    return X.sum(axis=1)


def _reported(X):
    for name in X:
        if X[name].isnull().any():
            print("gaps in", name)
    return X


def _those_with_gaps(X):
    for name in X.columns[X.isna().any()]:
        X[name] = X[name].fillna(MEDIANS[name])
    return X


@pytest.mark.parametrize("function", [_filled, _filled_and_clipped, _reported, _those_with_gaps])
def test_a_question_about_each_of_many_columns_is_followed(function):
    assert len(assert_follows(function, WIDE)) == len(WIDE)


def _only_if_none(X):
    found = False
    for name in X:
        if X[name].isna().any():
            found = True
    return X if found else X * 2


def _last_one(X):
    scale = 1
    for number, name in enumerate(X):
        if X[name].isna().any():
            scale = number + 2
    return X * scale


def _asked_again(X):
    for name in X:
        if X[name].isna().any():
            pass
    return X if X["c0"].isna().any() or X["c1"].isna().any() else X * 2


def _listed(X):
    return X * len([name for name in X if X[name].isna().any()])


def _read_by_name(X):
    scale = 1
    for name in X:
        if X[name].isna().any():
            scale = 2  # noqa: F841
    return X.eval("c0 * @scale")


def _whole_column(X):
    for name in X:
        if X[name].isna().any():
            X[name] = 0.0
    return X


def _in_a_handler(X):
    scale = 1
    try:
        for name in X:
            if X[name].isna().any():
                scale = 2
        return X["absent"]
    except KeyError:
        return X * scale


@pytest.mark.parametrize(
    "function",
    [_only_if_none, _last_one, _asked_again, _listed, _read_by_name, _whole_column, _in_a_handler],
)
def test_an_answer_that_reaches_other_rows_is_still_refused(function):
    found = blockers(function, WIDE.iloc[:, :3])
    assert any("depends on the other rows" in own.what for own in found)
