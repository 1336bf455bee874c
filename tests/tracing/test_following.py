"""Python's own control flow and state, as the tracer follows them.

PYTEST_DONT_REWRITE, since an `assert` in a followed function would bring pytest's code in.
"""

import contextlib
import functools
import logging
import math
import os
import time

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers, converted

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "a": np.where(RNG.random(40) < 0.2, np.nan, RNG.normal(0, 3, 40).round(1)),
        "n": RNG.integers(-3, 6, 40),
        "plan": RNG.choice(["basic", "plus", "gold"], 40),
    }
)
RATES = {"basic": 1.0, "plus": 1.5}
FOLLOWED, REFUSED = [], []


def followed(function):
    FOLLOWED.append(function)
    return function


def refused(cause):
    return lambda function: REFUSED.append(pytest.param(function, cause, id=function.__name__))


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        start = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            logging.getLogger(__name__).info(f"took {time.perf_counter() - start:.3f} s")

    return wrapper


@contextlib.contextmanager
def stage(name):
    start = time.time()
    yield name
    print(name, time.time() - start)


class Base:
    weight = 2

    def score(self, X):
        return X["a"] * self.weight


class Derived(Base):
    def __init__(self, offset):
        self.offset = offset

    @property
    def shift(self):
        return self.offset + 1

    def score(self, X, *, scale=1):
        return (super().score(X) + self.shift) * scale


MODEL = Derived(3)


@followed
@timed
def logs_statistics_and_times(X):
    print(f"{len(X)} rows, mean {X['a'].mean():.2f}", X.describe(), X.head())
    if len(X) > 1000:
        logging.warning("%d rows", len(X))
    with stage("scoring"), np.errstate(all="ignore"):
        return X["a"] * 2


@followed
def uses_classes(X):
    return Derived(1).score(X, **{"scale": 2}) + MODEL.score(*[X])


@followed
def leaves_a_note_that_nothing_reads(X):
    MODEL.last_columns = list(X.columns)
    return X[MODEL.last_columns[:2]]


@followed
def fills_only_if_some_row_lacks_a_value(X):
    for name in ("a", "n"):
        if X[name].isna().any():
            X[name] = X[name].fillna(7)
    return X[["a", "n"]]


@followed
def asks_that_of_each_of_many_columns(X):
    X = pd.DataFrame({f"a{number}": X["a"] + number for number in range(30)})
    for name in X.columns:
        if X[name].isnull().sum() > 0:
            X[name] = X[name].fillna(1.5)
    return X


@followed
def scores_a_subset_if_it_has_rows(X):
    result, gold = np.zeros(len(X)), (X["plan"] == "gold").to_numpy()
    if gold.any():
        result[gold] = X.loc[gold, "n"] * 10
    if len(X[~gold]) > 0:
        result[~gold] = X.loc[~gold, "n"]
    return result


@followed
def raises_if_any_row_is_invalid(X):
    if X.empty or X.isnull().any().any():
        raise ValueError(f"{X.isnull().sum().sum()} values are missing")
    assert (X["n"] >= -1).all()
    return X["a"] + X["n"]


@followed
def catches_what_one_row_raises(X):
    def rate(row):
        try:
            return RATES[row["plan"]] / row["n"] + math.sqrt(row["a"])
        except KeyError:
            return -1.0
        except (ZeroDivisionError, ValueError):
            return None

    return X.apply(rate, axis=1)


@followed
def adds_up_many_independent_rules(X):
    def points(row):
        total = 0
        for limit in range(-2, 5):
            if row.a > limit:
                total += limit
        return total if row.plan is not None and row.plan in ("gold", "plus") else -total

    return X.apply(points, axis=1)


@followed
def loops_over_rows_several_times(X):
    signs = [1 if a > 0 else -1 if a < 0 else 0 for a in X["a"]]
    sizes, records = np.zeros(len(X)), []
    for place, n in enumerate(X["n"]):
        if n > 2:
            sizes[place] = n
    for sign, size, (_, row) in zip(signs, sizes, X.iterrows(), strict=True):
        reasons = [name for name in ("a", "n") if row[name] > 1]
        if row["n"] == -3:
            raise ValueError("too low")
        records.append({"value": sign * size, "why": ", ".join(reasons) or "none"})
    return records


@followed
def yields_a_value_for_each_row(X):
    def values():
        for n in X["n"]:
            match n:
                case 0:
                    yield 0.5
                case 1 | 2:
                    yield 1.5
                case _:
                    yield n / 2

    return np.array(list(values()))


@followed
def slices_and_unpacks(X):
    values = X[["a", "n"]].to_numpy()
    _, width = values.shape
    values[:, 1:width] += 1
    first, second = values.T
    return first * second


@refused("variable 'total'")
def keeps_a_running_total(X):
    total, result = 0, []
    for n in X["n"]:
        total += n
        result.append(total)
    return result


@refused("variable 'most'")
def keeps_a_running_maximum(X):
    most, result = -math.inf, []
    for n in X["n"]:
        most = max(most, n)
        result.append(most)
    return result


@refused("variable 'last'")
def reads_on_one_branch_what_another_wrote(X):
    last, result = 0, []
    for n in X["n"]:
        if n > 100:
            last = n
            result.append(0)
        else:
            result.append(last)
    return result


@refused("variable 'found'")
def remembers_whether_any_row_matched(X):
    found = False
    for n in X["n"]:
        if n > 100:
            found = True
    return X["n"] * (2 if found else 1)


@refused("only some rows append")
def collects_some_rows(X):
    large = [n for n in X["n"] if n > 100]
    return X["n"] * (2 if large else 1)


@refused("that rows read")
def reads_the_list_that_it_fills(X):
    result = []
    for n in X["n"]:
        result.append(n + len(result))
    return result


@refused("What one row changes")
def counts_in_a_dict(X):
    counts = {"rows": 0}

    def numbered(n):
        counts["rows"] += 1
        return n * counts["rows"]

    return X["n"].apply(numbered)


@refused("left early")
def stops_at_a_row(X):
    result = np.zeros(len(X))
    for place, n in enumerate(X["n"]):
        if n > 100:
            break
        result[place] = n
    return result


@refused("whole column")
def compares_a_row_with_all(X):
    return X["n"].apply(lambda n: (X["n"] < n).sum())


@refused("This condition")
def rescales_the_batch_for_one_row(X):
    return X["n"] / 100 if (X["n"] > 100).any() else X["n"] * 1.0


@refused("This condition")
def differs_only_if_two_tests_fail_together(X):
    found = [bool((X["n"] > limit).any()) for limit in (1, 2, 3)]
    return -X["n"] if found == [False, True, False] else X["n"]


@refused("number of rows")
def answers_a_large_batch_otherwise(X):
    return X["n"] if len(X) < 5000 else -X["n"]


@refused("turns of this loop")
def halves_until_small(X):
    def halved(a):
        while a > 1:
            a /= 2
        return a

    return X["a"].apply(halved)


@refused("environment")
def only_tests_whether_a_variable_is_set(X):
    try:
        os.environ["STRICT"]
    except KeyError:
        return X["n"]
    return -X["n"]


@refused("files")
def only_tests_whether_a_file_opens(X):
    try:
        with open("override"):  # noqa: PTH123
            return -X["n"]
    except OSError:
        return X["n"]


@refused("the clock")
def swallows_every_exception(X):
    try:
        return X["n"] * time.time()
    except BaseException:
        return X["n"]


@refused("the clock")
def hands_the_clock_to_a_library(X):
    return X["n"] * pd.Series([1.0]).map(lambda _: time.time()).sum()


@refused("apply_along_axis")
def takes_its_type_from_the_first_row(X):
    return np.apply_along_axis(lambda row: 0 if row[0] > 99 else row[1] / 3, 1, X[["a", "n"]])


@refused("written as")
def writes_what_may_be_integers(X):
    return X["plan"].map({"basic": 1, "plus": 2}).fillna(0).astype(str)


@refused("get_dummies")
def returns_the_dummies_of_the_batch(X):
    return pd.get_dummies(X)


@pytest.mark.parametrize("function", FOLLOWED)
def test_the_graph_answers_and_raises_as_the_code_does(function):
    assert len(assert_follows(function, ROWS)) > 10


@pytest.mark.parametrize(("function", "cause"), REFUSED)
def test_what_no_graph_can_do_is_refused_with_its_cause(function, cause):
    found = blockers(function, ROWS)

    assert any(cause in blocker.what for blocker in found), found
    assert all(blocker.file == __file__ and blocker.advice for blocker in found), found


def test_following_leaves_the_model_as_it_was():
    class Counting:
        def __init__(self):
            self.calls, self.seen = 0, []

        def __call__(self, X):
            self.calls += 1
            self.seen.append(len(X))
            return X["n"] + 1

    converted(model := Counting(), ROWS)

    assert (model.calls, model.seen) == (0, [])


def test_pythons_integers_do_not_wrap_around():
    export = converted(lambda X: X["n"].apply(lambda n: n * 2_654_435_761 % 100), ROWS)

    assert export(ROWS.assign(n=-1))[0] == -2_654_435_761 % 100
    with pytest.raises(ValueError, match="past 64 bits"):
        export(ROWS.assign(n=10**12))


def test_a_gap_that_would_change_how_other_rows_are_written_raises():
    def codes(X):
        return X["plan"].map({"basic": 1, "plus": 2}).astype(str)

    assert_follows(codes, ROWS[ROWS["plan"] != "gold"].reset_index(drop=True))
    with pytest.raises(ValueError, match="A gap"):
        converted(codes, ROWS)(ROWS)
