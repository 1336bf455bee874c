"""category_encoders' and feature-engine's transformers, on rows with unseen and missing values."""

import category_encoders as ce
import numpy as np
import pandas as pd
import pytest
from category_encoders.wrapper import NestedCVWrapper, PolynomialWrapper
from feature_engine import (
    creation,
    datetime,
    discretisation,
    encoding,
    imputation,
    outliers,
    preprocessing,
    scaling,
    selection,
    transformation,
    wrappers,
)
from feature_engine.timeseries import forecasting
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from tests.support.followed import assert_follows, blockers, converted

pytestmark = pytest.mark.filterwarnings("ignore")

_RNG = np.random.default_rng(0)
_ROWS = 60
TRAINING = pd.DataFrame(
    {
        "plan": _RNG.choice(["a", "b", "c", "d"], _ROWS, p=[0.5, 0.3, 0.15, 0.05]),
        "city": _RNG.choice(np.array(["x", "y", "z", None]), _ROWS),
        "code": _RNG.choice([3, 7, 20], _ROWS),
        "size": _RNG.uniform(1, 9, _ROWS),
        "share": _RNG.uniform(0.1, 0.9, _ROWS),
        "gap": _RNG.choice([1.5, -2, 4, np.nan], _ROWS),
        "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(_RNG.integers(0, 9999, _ROWS), "h"),
    }
)
TRAINING["text"] = TRAINING["day"].dt.strftime("%Y-%m-%d")[::-1].to_numpy()
TARGET = pd.Series(_RNG.integers(0, 2, _ROWS))
_EDGES = {
    "plan": ["new", None],
    "city": ["", None],
    "code": [1, -1],
    "size": [0, -3, 40, np.nan, np.inf],
    "share": [1, 2],
    "gap": [0.25, np.nan],
    "day": [pd.Timestamp("2024-02-29"), pd.NaT],
    "text": ["1969-12-31"],
}
WORDS, NUMBERS = ["plan", "city"], ["code", "size", "share"]


def fresh(columns):
    """Ordinary rows, and then one for each edge value."""
    edges = [(name, value) for name in columns for value in _EDGES[name]]
    rows = TRAINING[columns].dropna().iloc[: 6 + len(edges)].reset_index(drop=True)
    for row, (name, value) in enumerate(edges, 6):
        rows.loc[row, name] = value
    return rows


def assert_converts(step, columns, target=TARGET):
    step.fit(TRAINING[columns], target)
    # The leaves of trees and the arc functions are float32.
    assert len(assert_follows(step.transform, fresh(columns), rtol=1e-7)) >= 6


ENCODERS = [
    *(ce.OrdinalEncoder, ce.OneHotEncoder, ce.BinaryEncoder, ce.BaseNEncoder, ce.GrayEncoder),
    *(ce.CountEncoder, ce.TargetEncoder, ce.CatBoostEncoder, ce.LeaveOneOutEncoder, ce.WOEEncoder),
    *(ce.MEstimateEncoder, ce.JamesSteinEncoder, ce.QuantileEncoder, ce.SummaryEncoder),
    *(ce.HelmertEncoder, ce.SumEncoder, ce.PolynomialEncoder, ce.BackwardDifferenceEncoder),
    *(ce.RankHotEncoder, ce.CountTargetEncoder),
]


_FAMILIES = [ce.OrdinalEncoder, ce.OneHotEncoder, ce.CountEncoder, ce.CatBoostEncoder]


@pytest.mark.parametrize(
    ("kind", "policy"),
    [
        *((kind, "value") for kind in ENCODERS),
        *((kind, policy) for kind in _FAMILIES for policy in ("return_nan", "error")),
        (ce.TargetEncoder, "error"),
        (ce.BinaryEncoder, "return_nan"),
    ],
)
def test_an_encoder_treats_unseen_and_missing_values_as_it_is_set_to(kind, policy):
    encoded = ["plan", "code"] if policy == "error" else ["plan", "code", "city", "gap"]
    step = kind(cols=encoded, handle_unknown=policy, handle_missing=policy)
    assert_converts(step, ["share", *encoded])


@pytest.mark.parametrize(
    "step",
    [
        ce.GLMMEncoder(cols=["plan"], binomial_target=False),
        ce.OneHotEncoder(
            use_cat_names=True, handle_unknown="indicator", handle_missing="indicator"
        ),
        ce.BaseNEncoder(base=3, drop_invariant=True, return_df=False),
        ce.CountEncoder(min_group_size=12, normalize=False),
        ce.CountEncoder(min_group_size=12, handle_unknown="error"),
        ce.CountEncoder(normalize=True, handle_unknown=-1),
        ce.TargetEncoder(min_group_size=12),
        ce.TargetEncoder(cols=["plan"], hierarchy={"plan": {"one": ("a", "b"), "two": ("c", "d")}}),
        ce.OrdinalEncoder(cols=["plan"], mapping=[{"col": "plan", "mapping": {"a": 5, None: 0}}]),
        ce.OrdinalEncoder(handle_unknown="error"),
        NestedCVWrapper(ce.TargetEncoder(), cv=2),
    ],
    ids=lambda step: type(step).__name__,
)
def test_an_encoders_settings_are_kept(step):
    assert_converts(step, ["plan", "share", "city"])


def test_an_encoder_for_each_class_converts():
    classes = pd.Series(np.arange(_ROWS) % 3)
    assert_converts(PolynomialWrapper(ce.TargetEncoder()), ["plan", "share"], classes)
    assert_converts(ce.CountTargetEncoder(), ["plan", "share"], classes)


@pytest.mark.parametrize("kind", [ce.CatBoostEncoder, ce.OneHotEncoder])
@pytest.mark.parametrize(
    "before",
    [
        lambda X: X.to_numpy(object),
        lambda X: X.astype("category"),
        lambda X: X.astype(pd.CategoricalDtype(["a", "b", "new", "x"])),
        lambda X: X["plan"].str.upper(),
        lambda X: X.isna(),
    ],
)
def test_an_encoder_takes_what_earlier_code_makes(kind, before):
    given = before(TRAINING[WORDS])
    step = kind(cols=list(pd.DataFrame(given).columns)).fit(given, TARGET)
    assert_follows(lambda X: step.transform(before(X)), fresh(WORDS))


@pytest.mark.parametrize("kind", [ce.CatBoostEncoder, ce.LeaveOneOutEncoder])
def test_none_is_beyond_an_export_where_its_code_depends_on_the_batch(kind):
    step = kind().fit(TRAINING[["city"]], TARGET)
    rows = pd.DataFrame({"city": [None, "x"]}, dtype=object)
    assert step.transform(rows[:1]).isna().all(axis=None)
    assert step.transform(rows).notna().all(axis=None)
    with pytest.raises(ValueError, match="pass NaN"):
        converted(step.transform, rows)(rows)


def test_a_subclass_that_changes_an_encoder_is_followed():
    class Doubled(ce.LeaveOneOutEncoder):
        def transform_leave_one_out(self, X, y, mapping=None):
            return super().transform_leave_one_out(X, y, mapping) * 2

    class Shifted(ce.TargetEncoder):
        def transform(self, X, y=None, override_return_df=False):
            return super().transform(X) + 1

    assert_converts(Doubled(), WORDS)
    assert_converts(Shifted(), WORDS)


def test_hashing_converts_only_for_a_known_few_strings():
    step = ce.HashingEncoder(n_components=4, max_process=1).fit(TRAINING[WORDS])
    names = {"a": "first", "b": "second", "x": "third"}
    assert_follows(lambda X: step.transform(X.apply(lambda c: c.map(names))), fresh(WORDS))
    (found,) = blockers(step.transform, fresh(WORDS))
    assert "HashingEncoder hashes any value of 'plan'" in found.what


def _named(case):
    return type(case).__name__ if hasattr(case, "fit") else ""


_BINS = {"size": [0, 3, 6, 10]}
_ALL_OPERATORS = ["add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow"]
_TREES = {"cv": 2, "param_grid": {"max_depth": [2]}, "regression": False, "scoring": "accuracy"}
TRANSFORMERS = [
    (imputation.MeanMedianImputer(), ["gap", "size", "city"]),
    (imputation.ArbitraryNumberImputer(-1), ["gap", "code"]),
    (imputation.EndTailImputer("iqr"), ["gap"]),
    (imputation.CategoricalImputer(), WORDS),
    (imputation.CategoricalImputer("frequent", variables="plan", return_object=True), WORDS),
    (imputation.CategoricalImputer(fill_value=0, ignore_format=True), ["gap"]),
    (imputation.AddMissingIndicator(missing_only=False), ["gap", "city", "code"]),
    (encoding.OneHotEncoder(top_categories=2), ["plan", "size"]),
    (encoding.OneHotEncoder(drop_last=True, ignore_format=True), ["plan", "code"]),
    (encoding.OrdinalEncoder(), ["plan"]),
    (encoding.OrdinalEncoder("arbitrary", missing_values="ignore", unseen="encode"), WORDS),
    (encoding.CountFrequencyEncoder(unseen="raise", ignore_format=True), ["plan", "code"]),
    (encoding.MeanEncoder(missing_values="ignore", smoothing="auto"), WORDS),
    (encoding.WoEEncoder(fill_value=0.1), ["plan"]),
    (encoding.DecisionTreeEncoder(**_TREES), ["plan"]),
    (encoding.RareLabelEncoder(0.2, 2, missing_values="ignore"), WORDS),
    (encoding.RareLabelEncoder(0.3, 2, replace_with=0, ignore_format=True), ["code"]),
    (discretisation.EqualWidthDiscretiser(bins=4), NUMBERS),
    (discretisation.EqualFrequencyDiscretiser(q=4, return_boundaries=True), ["size"]),
    (discretisation.GeometricWidthDiscretiser(return_object=True), ["size"]),
    (discretisation.ArbitraryDiscretiser(_BINS), ["size"]),
    (discretisation.ArbitraryDiscretiser(_BINS, errors="raise"), ["size"]),
    (discretisation.DecisionTreeDiscretiser(precision=2, **_TREES), ["size"]),
    (discretisation.DecisionTreeDiscretiser(None, "bin_number", 3, **_TREES), ["size"]),
    (outliers.Winsorizer("quantiles", "both", 0.1, add_indicators=True), NUMBERS),
    (outliers.Winsorizer("mad", "left", 1, missing_values="ignore"), ["gap", "size"]),
    (outliers.ArbitraryOutlierCapper({"size": 7, "code": 5.5}, {"size": 2}), NUMBERS),
    (transformation.LogTransformer(base="10"), NUMBERS),
    (transformation.LogCpTransformer(C=2), NUMBERS),
    (transformation.LogCpTransformer(), NUMBERS),
    (transformation.ReciprocalTransformer(), NUMBERS),
    (transformation.PowerTransformer(exp=0.3), NUMBERS),
    (transformation.BoxCoxTransformer(), NUMBERS),
    (transformation.YeoJohnsonTransformer(), NUMBERS),
    (transformation.ArcsinTransformer(), ["share"]),
    (transformation.ArcSinhTransformer(loc=1, scale=2), NUMBERS),
    (creation.MathFeatures(NUMBERS, ["sum", "prod", "mean", "std", "min", "median"]), NUMBERS),
    (creation.MathFeatures(["gap", "size"], "max", missing_values="ignore"), ["gap", "size"]),
    (creation.MathFeatures(NUMBERS, [np.sum, np.std], drop_original=True), NUMBERS),
    (creation.RelativeFeatures(["share"], ["size", "code"], _ALL_OPERATORS), NUMBERS),
    (creation.RelativeFeatures(["share"], ["size"], ["div"], 0, drop_original=True), NUMBERS),
    (creation.CyclicalFeatures(drop_original=True), NUMBERS),
    (creation.DecisionTreeFeatures(features_to_combine=2, **_TREES), ["size", "share"]),
    (creation.GeoDistanceFeatures("size", "share", "share", "code"), NUMBERS),
    (datetime.DatetimeFeatures(features_to_extract="all"), ["day", "text"]),
    (datetime.DatetimeFeatures(missing_values="ignore"), ["day"]),
    (datetime.DatetimeSubtraction("day", "text", drop_original=True), ["day", "text"]),
    (datetime.DatetimeOrdinal(start_date="2020-01-01"), ["day"]),
    (selection.DropFeatures(["plan"]), ["plan", "size"]),
    (selection.DropCorrelatedFeatures(threshold=0.01), NUMBERS),
    (scaling.MeanNormalizationScaler(), NUMBERS),
    (wrappers.SklearnTransformerWrapper(StandardScaler()), ["plan", "share", "code"]),
    (wrappers.SklearnTransformerWrapper(SimpleImputer(strategy="most_frequent")), ["gap"]),
    (wrappers.SklearnTransformerWrapper(PolynomialFeatures()), ["plan", "share", "code"]),
    (
        wrappers.SklearnTransformerWrapper(
            OneHotEncoder(sparse_output=False, handle_unknown="ignore"), ["plan"]
        ),
        ["plan", "share"],
    ),
    (preprocessing.MatchCategories(missing_values="ignore"), WORDS),
    (preprocessing.MatchCategories(), ["plan"]),
    (preprocessing.MatchVariables(match_dtypes=True, verbose=False), ["plan", "size"]),
]


@pytest.mark.parametrize(("step", "columns"), TRANSFORMERS, ids=_named)
def test_a_transformer_of_feature_engine_converts(step, columns):
    assert_converts(step, columns)


@pytest.mark.parametrize(
    "step",
    [
        ce.CatBoostEncoder(),
        ce.CountEncoder(),
        encoding.MeanEncoder(missing_values="ignore"),
        encoding.RareLabelEncoder(0.2, 2),
    ],
    ids=_named,
)
def test_thirty_columns_convert(step):
    def wide(rows):
        return pd.DataFrame({f"c{n}": np.roll(rows["plan"], n) for n in range(30)})

    step.fit(wide(TRAINING), TARGET)
    assert_follows(step.transform, wide(fresh(["plan"]).fillna("b")))


@pytest.mark.parametrize(
    ("step", "column"),
    [
        (imputation.DropMissingData(), "gap"),
        (imputation.RandomSampleImputer(), "gap"),
        (outliers.OutlierTrimmer(), "size"),
        (forecasting.LagFeatures(), "size"),
        (forecasting.WindowFeatures(), "size"),
        (forecasting.ExpandingWindowFeatures(), "size"),
        (encoding.StringSimilarityEncoder(), "plan"),
    ],
    ids=_named,
)
def test_what_needs_other_rows_or_chance_is_refused_by_name(step, column):
    step.fit(TRAINING[[column]])
    (found,) = blockers(step.transform, fresh([column]))
    assert found.what.startswith(type(step).__name__)
