"""Pipelines of category_encoders' and feature-engine's transformers."""

from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.zoo.custom.columns import PROBABILITIES, lightgbm, logistic
from benchmarks.zoo.custom.data import COMPLETE, NUMBERS
from benchmarks.zoo.custom.members import estimator, member

WORDS = ["plan", "region", "city", "sku"]


@member("category_encoders, target, WoE, CatBoost and count")
def supervised_encoders():
    import category_encoders as ce

    model = make_pipeline(
        ce.TargetEncoder(cols=["plan"]),
        ce.WOEEncoder(cols=["region"]),
        ce.CatBoostEncoder(cols=["city"]),
        ce.CountEncoder(cols=["sku"], normalize=True),
        logistic(),
    )
    return estimator(model, [*WORDS, "age", "monthly"], **PROBABILITIES)


@member("category_encoders, one-hot, ordinal, binary and leave-one-out")
def plain_encoders():
    import category_encoders as ce

    encoders = make_column_transformer(
        (ce.OneHotEncoder(use_cat_names=True), ["plan"]),
        (ce.OrdinalEncoder(), ["region"]),
        (ce.BinaryEncoder(), ["city"]),
        (ce.LeaveOneOutEncoder(), ["sku"]),
        remainder="passthrough",
    )
    return estimator(make_pipeline(encoders, Ridge()), [*WORDS, "monthly"], "spend")


@member("feature-engine, imputers, rare labels and encoders")
def imputers_and_encoders():
    from feature_engine import encoding, imputation

    model = make_pipeline(
        imputation.AddMissingIndicator(variables=["age", "income"]),
        imputation.MeanMedianImputer(variables=["age"]),
        imputation.EndTailImputer(variables=["income"]),
        imputation.CategoricalImputer(variables=["plan", "city", "sku"]),
        encoding.RareLabelEncoder(tol=0.13, n_categories=2, variables=WORDS),
        encoding.OneHotEncoder(variables=["plan"], drop_last=True),
        encoding.OrdinalEncoder(variables=["region"]),
        encoding.MeanEncoder(variables=["city"]),
        encoding.CountFrequencyEncoder("frequency", variables=["sku"]),
        StandardScaler(),
        LogisticRegression(),
    )
    return estimator(model, [*WORDS, "age", "income"], **PROBABILITIES)


@member("feature-engine, outliers, transformations and bins")
def numeric_steps():
    from feature_engine import creation, discretisation, imputation, outliers, selection
    from feature_engine import transformation as shapes

    model = make_pipeline(
        imputation.ArbitraryNumberImputer(imputer_dict={"age": 40, "income": 30_000}),
        outliers.Winsorizer("iqr", tail="both", fold=1.5, variables=["balance", "monthly"]),
        shapes.LogTransformer(variables=["income"]),
        shapes.YeoJohnsonTransformer(variables=["balance"]),
        discretisation.EqualFrequencyDiscretiser(q=5, variables=["age"]),
        creation.MathFeatures(["tenure", "visits"], ["sum", "max"]),
        creation.RelativeFeatures(["monthly"], ["income"], ["mul"]),
        creation.CyclicalFeatures(variables=["tenure"]),
        selection.DropFeatures(["visits"]),
        Ridge(),
    )
    return estimator(model, NUMBERS, "spend")


@member("feature-engine, dates and a wrapped scaler")
def date_steps():
    from feature_engine import datetime, selection, wrappers

    model = make_pipeline(
        datetime.DatetimeSubtraction("ordered", "signup"),
        datetime.DatetimeFeatures(["ordered", "signup"], ["month", "day_of_week", "weekend"]),
        wrappers.SklearnTransformerWrapper(StandardScaler(), variables=COMPLETE),
        selection.DropConstantFeatures(),
        lightgbm(),
    )
    return estimator(model, ["ordered", "signup", *COMPLETE], **PROBABILITIES)
