"""`FunctionTransformer`s of functions, lambdas and closures."""

import functools
import itertools

import numpy as np
import pandas as pd
from scipy import special
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from benchmarks.zoo.custom.columns import PROBABILITIES, lightgbm, logistic
from benchmarks.zoo.custom.data import COMPLETE, NUMBERS
from benchmarks.zoo.custom.members import estimator, member


@member("function, lambdas for each column")
def lambdas():
    ratio = FunctionTransformer(lambda a: a[:, [0]] / (a[:, [1]] + 1))
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), ratio), ["monthly", "visits"]),
        (FunctionTransformer(lambda x: np.log1p(x.fillna(0))), ["income"]),
        (FunctionTransformer(lambda x: x.astype(int)), ["is_member"]),
        (FunctionTransformer(lambda s: np.sqrt(s.values).reshape(-1, 1)), "tenure"),
        (FunctionTransformer(np.clip, kw_args={"a_min": -500, "a_max": 5000}), ["balance"]),
    )
    model = make_pipeline(steps, StandardScaler(), LogisticRegression())
    return estimator(model, ["income", "is_member", *COMPLETE], **PROBABILITIES)


def add_interactions(df, columns, scale=1.0):
    df = df.copy()
    for a, b in itertools.combinations(columns, 2):
        df[f"{a}_x_{b}"] = df[a] * df[b] / scale
    df["headroom"] = df.eval("balance - 3 * monthly")
    return df


def lower_all(df):
    return df.apply(lambda column: column.str.lower().str.strip()).fillna("missing")


@member("function, kw_args and pandas output")
def pandas_output():
    settings = {"columns": ["monthly", "tenure", "visits"], "scale": 100}
    words = make_pipeline(
        FunctionTransformer(lower_all, feature_names_out="one-to-one"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model = make_pipeline(
        FunctionTransformer(add_interactions, kw_args=settings),
        ColumnTransformer([("words", words, ["city", "plan"])], remainder=StandardScaler()),
        FunctionTransformer(lambda df: df.drop(columns=df.filter(like="missing").columns)),
        Ridge(),
    )
    return estimator(model.set_output(transform="pandas"), ["city", "plan", *COMPLETE], "spend")


def wave(function, period):
    return FunctionTransformer(lambda x: function(x / period * 2 * np.pi))


def take(frame, names):
    return frame[names].to_numpy(dtype=np.float64)


@member("function, closures and partials in a union")
def closures():
    months = FunctionTransformer(functools.partial(take, names=["tenure"]))
    others = FunctionTransformer(lambda df: np.nan_to_num(df.iloc[:, :4].values, nan=-1.0))
    seasons = make_pipeline(months, make_union(wave(np.sin, 12), wave(np.cos, 12)))
    model = make_pipeline(make_union(seasons, others), lightgbm())
    return estimator(model, NUMBERS, "tier")


@member("function, a transformed target")
def transformed_target():
    squash = FunctionTransformer(lambda z: np.column_stack((np.tanh(z), special.expit(z[:, 0]))))
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), squash, Ridge()),
        func=lambda y: np.log10(y + 1),
        inverse_func=lambda y: 10**y - 1,
    )
    return estimator(model, COMPLETE, "spend")


def to_frame(array):
    frame = pd.DataFrame(array, columns=NUMBERS)
    frame["savings_rate"] = frame["balance"].div(frame["income"].clip(lower=1000)).round(2)
    frame["active"] = [1 if visits > 3 else 0 for visits in frame["visits"]]
    frame["spent"] = [m * t for m, t in zip(frame["monthly"], frame["tenure"], strict=True)]
    frame["adult"] = np.vectorize(lambda age: int(age >= 25))(frame["age"])
    return frame


@member("function, comprehensions over columns")
def comprehensions():
    model = make_pipeline(SimpleImputer(), FunctionTransformer(to_frame), logistic())
    return estimator(model, NUMBERS, **PROBABILITIES)
