"""Tiny models whose code no graph can stand for, each with the lines that a refusal must name."""

import collections
import datetime
import functools
import heapq
import itertools
import json
import os
import random
import sys
import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import time as stamp

import cloudpickle
import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

# No row has an `amount` past 1,000 or the plan "legacy", so those branches are never taken.
ROWS = pd.DataFrame(
    {
        "amount": [12.5, 80.0, 3.25, 41.0, 150.0, 7.0, 66.5, 29.0],
        "visits": [1, 4, 2, 9, 3, 5, 0, 7],
        "plan": ["basic", "plus", "gold", "basic", "plus", "basic", "gold", "plus"],
    }
)


@dataclass(frozen=True)
class Untraceable:
    kind: str
    model: Callable
    """A function of the rows, or a PythonModel's class."""
    blamed: tuple[str, ...]
    """The whole text of each line, without its indentation."""
    in_pipeline: bool

    def save(self, path: Path) -> Path:
        """As a pyfunc, or as a step of a scikit-learn pipeline; pickled by value."""
        settings = {"input_example": ROWS, "pip_requirements": []}
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        try:
            with warnings.catch_warnings(action="ignore"):
                if self.in_pipeline:
                    model = make_pipeline(FunctionTransformer(self.model), Ridge())
                    model.fit(ROWS, ROWS["amount"] + ROWS["visits"])
                    mlflow.sklearn.save_model(
                        model, path, serialization_format="cloudpickle", **settings
                    )
                else:
                    model = self.model() if isinstance(self.model, type) else self.model
                    mlflow.pyfunc.save_model(path, python_model=model, **settings)
        finally:
            cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
        return path


CASES: dict[str, Untraceable] = {}


def case(kind, *blamed, in_pipeline=False):
    def register(model):
        CASES[model.__name__] = Untraceable(kind, model, blamed, in_pipeline)
        return model

    return register


@case("other rows", "return numbers - numbers.mean()", in_pipeline=True)
def batch_mean(df):
    numbers = df[["amount", "visits"]]
    return numbers - numbers.mean()


@case("other rows", 'previous = df["amount"].shift(1)')
def shift(df):
    previous = df["amount"].shift(1)
    return df["amount"] - previous.fillna(0)


@case("other rows", 'return df[["amount"]].rank(pct=True)', in_pipeline=True)
def rank(df):
    return df[["amount"]].rank(pct=True)


@case("other rows", 'usual = df.groupby("plan")["amount"].transform("mean")')
def groupby(df):
    usual = df.groupby("plan")["amount"].transform("mean")
    return df["amount"] / usual


@case("other rows", 'return pd.get_dummies(df, columns=["plan"], dtype=float)')
def dummies_without_reindex(df):
    return pd.get_dummies(df, columns=["plan"], dtype=float)


@case("other rows", 'dummies = pd.get_dummies(df["plan"], drop_first=True)', in_pipeline=True)
def dummies_that_drop_the_first_of_the_batch(df):
    dummies = pd.get_dummies(df["plan"], drop_first=True)
    return dummies.reindex(columns=["gold", "plus"], fill_value=False)


@case("other rows", 'codes = df["plan"].astype("category").cat.codes', in_pipeline=True)
def category_codes(df):
    codes = df["plan"].astype("category").cat.codes
    return df.assign(plan=codes)


@case("other rows", 'return pd.qcut(df["amount"], 4, labels=False, duplicates="drop")')
def qcut(df):
    return pd.qcut(df["amount"], 4, labels=False, duplicates="drop")


@case("other rows", 'return pd.cut(df["amount"], bins=3, labels=False)')
def cut_into_a_number_of_bins(df):
    return pd.cut(df["amount"], bins=3, labels=False)


@case("other rows", 'ordered = df.sort_values("amount")')
def sort(df):
    ordered = df.sort_values("amount")
    return ordered["visits"].to_numpy()


@case("other rows", "complete = df.dropna()")
def dropna(df):
    complete = df.dropna()
    return complete["amount"] * 2


@case("other rows", 'return df["amount"] / len(df)')
def length_as_a_value(df):
    return df["amount"] / len(df)


@case("other rows", 'return df["amount"] + df.index')
def index_as_a_value(df):
    return df["amount"] + df.index


def _fill(column):
    return column.fillna(column.median())


@case("other rows", "return column.fillna(column.median())", in_pipeline=True)
def median_in_a_helper_for_missing_values_only(df):
    return df[["amount", "visits"]].apply(_fill)


_largest = functools.partial(np.max, axis=0)


@case("other rows", "return values / _largest(values)")
def maximum_under_an_alias(df):
    values = df[["amount", "visits"]].to_numpy()
    return values / _largest(values)


@case("other rows", 'total = df["amount"].cumsum()')
def cumsum_in_a_bare_except(df):
    try:
        total = df["amount"].cumsum()
    except:  # noqa: E722
        total = df["amount"]
    return total


@case("other rows", 'if (df["amount"] > 1000).any():')
def one_rare_row_changes_all_the_others(df):
    if (df["amount"] > 1000).any():
        return df["amount"] / 100
    return df["amount"]


@case("other rows", "if df.shape[0] > 5000:")
def large_batches_take_another_path(df):
    if df.shape[0] > 5000:
        return df["amount"].round()
    return df["amount"]


@case("other rows", 'return StandardScaler().fit_transform(df[["amount"]])', in_pipeline=True)
def scaler_fitted_on_the_batch(df):
    return StandardScaler().fit_transform(df[["amount"]])


@case("other rows", 'first = df["amount"].iloc[0]')
def first_row(df):
    first = df["amount"].iloc[0]
    return df["amount"] - first


@case("other rows", "total += amount")
def total_carried_through_a_loop(df):
    total, totals = 0.0, []
    for amount in df["amount"]:
        total += amount
        totals.append(total)
    return totals


@case("clock", "year = datetime.datetime.now().year", in_pipeline=True)
def this_year(df):
    year = datetime.datetime.now().year
    return year - df[["visits"]]


@case("clock", 'today = pd.to_datetime("today")')
def today_as_text(df):
    today = pd.to_datetime("today")
    return df["amount"] / (today - pd.Timestamp("2020-01-01")).days


@case("clock", "expired = stamp() > 4_000_000_000")
def clock_under_an_alias_decides_a_branch(df):
    expired = stamp() > 4_000_000_000
    return df["amount"] * (0 if expired else 1)


@case("clock", 'return row["amount"] * time.localtime().tm_mon')
def clock_in_a_rare_branch(df):
    def price(row):
        if row["plan"] == "legacy":
            return row["amount"] * time.localtime().tm_mon
        return row["amount"]

    return df.apply(price, axis=1)


@case("chance", "noise = np.random.normal(0, 1e-9)")
def noise_below_the_tolerance(df):
    noise = np.random.normal(0, 1e-9)
    return df["amount"] + noise


@case("chance", "if random.random() < 1e-6:")
def rare_exploration(df):
    if random.random() < 1e-6:
        return df["amount"] * 0
    return df["amount"]


@case("chance", 'return df["amount"] * self.generator.uniform(0.99999, 1.00001)')
class SeededGenerator(mlflow.pyfunc.PythonModel):
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def predict(self, context, model_input):
        df = model_input
        return df["amount"] * self.generator.uniform(0.99999, 1.00001)


@case("chance", "request = str(uuid.uuid4())")
def request_id_in_the_answer(df):
    request = str(uuid.uuid4())
    return pd.DataFrame({"score": df["amount"], "request": request})


@case("process", "self.calls += 1")
class Counter(mlflow.pyfunc.PythonModel):
    calls = 0

    def predict(self, context, model_input):
        self.calls += 1
        return model_input["amount"] * (1 if self.calls < 10_000 else 0.5)


@case("process", 'self.baseline = model_input["amount"].to_numpy()[:1]')
class FirstCallCache(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.baseline = None

    def predict(self, context, model_input):
        if self.baseline is None:
            self.baseline = model_input["amount"].to_numpy()[:1]
        return model_input["amount"] - self.baseline


_tickets = itertools.count()


@case("process", "warm = next(_tickets) > 10_000")
def counter_in_a_global(df):
    warm = next(_tickets) > 10_000
    return df["amount"] + warm


@case(
    "process",
    'rotated = model_input["amount"] * self.turns[0]',
    "pushed = len(self.heap) < 10_000",
    "added = self.counts[0] < 10_000",
    "stepped = self.steps.item() < 10_000",
)
class ChangedInsideLibraries(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        import torch

        self.turns, self.heap = collections.deque([1.0] * 5000 + [2.0] * 5000), []
        self.counts, self.steps = np.zeros(1), torch.zeros(1)

    def predict(self, context, model_input):
        rotated = model_input["amount"] * self.turns[0]
        pushed = len(self.heap) < 10_000
        added = self.counts[0] < 10_000
        stepped = self.steps.item() < 10_000
        self.turns.rotate(-1)
        heapq.heappush(self.heap, 1)
        view = self.counts[:]
        view += 1
        self.steps.add_(1)
        return rotated + pushed + added + stepped


@case("clock", 'first = pd.to_datetime(["today"])[0].year', 'second = pd.Timestamp("09:00").year')
def today_by_other_names(df):
    first = pd.to_datetime(["today"])[0].year
    second = pd.Timestamp("09:00").year
    return df["amount"] + first + second


@case("process", 'return df["plan"].apply(lambda plan: hash(plan) % 16)')
def hash_of_strings(df):
    return df["plan"].apply(lambda plan: hash(plan) % 16)


@case("process", 'salt = hash("experiment") % 7', in_pipeline=True)
def hash_of_a_constant(df):
    salt = hash("experiment") % 7
    return (df[["visits"]] + salt) % 7


@case("process", "shard = os.getpid() % 2")
def process_id(df):
    shard = os.getpid() % 2
    return df["amount"] + shard


@case("environment", 'limit = float(os.getenv("AMOUNT_LIMIT", "50"))')
def environment_variable(df):
    limit = float(os.getenv("AMOUNT_LIMIT", "50"))
    return df["amount"] > limit


def _setting(name, default, source=lambda: os.environ):
    try:
        return float(source()[name])
    except KeyError:
        return default


@case("environment", "def _setting(name, default, source=lambda: os.environ):", in_pipeline=True)
def environment_in_a_helper_with_a_fallback(df):
    return df[["amount"]] * _setting("EXCHANGE_RATE", 1.1)


@case("files", 'with open("todays_rates.json") as file:  # noqa: PTH123')
def file_with_a_fallback(df):
    try:
        with open("todays_rates.json") as file:  # noqa: PTH123
            rate = json.load(file)["rate"]
    except OSError:
        rate = 1.0
    return df["amount"] * rate


@case("files", 'if Path("scoring_is_paused").exists():')
def file_as_a_switch(df):
    if Path("scoring_is_paused").exists():
        return df["amount"] * 0
    return df["amount"]


@case("leaves the trace", 'amount = float(df["amount"].values[0])')
def float_of_a_column(df):
    amount = float(df["amount"].values[0])
    return [amount * 2]


@case("leaves the trace", 'rows = json.loads(df.to_json(orient="records", double_precision=1))')
def through_json(df):
    rows = json.loads(df.to_json(orient="records", double_precision=1))
    return pd.DataFrame(rows)["amount"]


@case("leaves the trace", "while amount > 1:")
def loop_until_a_value_is_small(df):
    def halvings(amount):
        steps = 0
        while amount > 1:
            amount, steps = amount // 2, steps + 1
        return steps

    return df["amount"].apply(halvings)


@case("leaves the trace", "return sum(0.9**i for i in range(visits))")
def loop_as_long_as_a_value(df):
    def decayed(visits):
        return sum(0.9**i for i in range(visits))

    return df["visits"].apply(decayed)


@case(
    "several",
    'centered = df["amount"] - df["amount"].mean()',
    'lagged = df["visits"].diff()',
    "hour = datetime.datetime.now().hour",
)
def three_blockers(df):
    centered = df["amount"] - df["amount"].mean()
    lagged = df["visits"].diff()
    hour = datetime.datetime.now().hour
    return centered + lagged.fillna(0) + hour
