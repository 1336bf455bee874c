"""Custom transformers of columns, numbers and categories."""

import logging
import math
import time

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data
from xgboost import XGBRegressor

from benchmarks.zoo.custom.data import COMPLETE, NUMBERS
from benchmarks.zoo.custom.members import CHURNLIB, churnlib, estimator, member

logger = logging.getLogger("features")
PROBABILITIES = {"pyfunc_predict_fn": "predict_proba"}


def logistic():
    return make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), LogisticRegression())


def lightgbm():
    return LGBMClassifier(n_estimators=20, min_child_samples=5, n_jobs=1, verbose=-1)


class Stateless(BaseEstimator, TransformerMixin):
    def fit(self, X, y=None):
        return self


class ColumnSelector(BaseEstimator, TransformerMixin):
    def __init__(self, cols):
        self.cols = cols

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[self.cols]


@member("transformer, column selector")
def selector():
    model = make_pipeline(ColumnSelector(COMPLETE), StandardScaler(), LogisticRegression())
    return estimator(model, ["customer_id", "city", *COMPLETE])


class TypeSelector(TransformerMixin, BaseEstimator):
    def __init__(self, include=None, exclude=None):
        self.include = include
        self.exclude = exclude

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        assert isinstance(X, pd.DataFrame), "TypeSelector needs a DataFrame"
        return X.select_dtypes(include=self.include, exclude=self.exclude).values


@member("transformer, select_dtypes in a union")
def union_of_types():
    numbers = make_pipeline(TypeSelector(np.number), SimpleImputer(), StandardScaler())
    words = make_pipeline(
        TypeSelector(exclude=["number", "bool"]),
        SimpleImputer(strategy="constant", fill_value="missing"),
        OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(make_union(numbers, words), LogisticRegression())
    return estimator(model, [*NUMBERS, "is_member", "plan", "region"], **PROBABILITIES)


class Ratios(Stateless):
    def transform(self, X):
        X = X.copy()
        X["lifetime_value"] = X["monthly"] * X["tenure"]
        X["bill_to_income"] = X["monthly"] * 12 / (X["income"] + 1e-6)
        X["visits_per_month"] = X["visits"] / X["tenure"].replace(0, 1)
        X["months_covered"] = X.balance / X.monthly
        X["years"], X["odd_months"] = X["tenure"] // 12, X["tenure"] % 12
        X["age_sq"] = X["age"] ** 2
        X["new_and_costly"] = ((X["tenure"] < 12) & (X["monthly"] >= 70)).astype(int)
        X.replace([np.inf, -np.inf], np.nan, inplace=True)
        X.drop(columns=["customer_id", "churn"], errors="ignore", inplace=True)
        return X.rename(columns={"monthly": "monthly_charge"}).fillna(0)


@member("transformer, ratios and flags")
def ratios():
    forest = RandomForestClassifier(15, max_depth=6, random_state=0)
    return estimator(make_pipeline(Ratios(), forest), ["customer_id", *NUMBERS])


class IqrCapper(BaseEstimator, TransformerMixin):
    def __init__(self, factor=1.5):
        self.factor = factor

    def fit(self, X, y=None):
        low, high = X.quantile(0.25), X.quantile(0.75)
        spread = self.factor * (high - low)
        self.bounds_ = {c: (low[c] - spread[c], high[c] + spread[c]) for c in X}
        self.medians_ = X.median()
        return self

    def transform(self, X):
        check_is_fitted(self, "bounds_")
        started = time.perf_counter()
        out = X.copy()
        for col, (low, high) in self.bounds_.items():
            if col not in out.columns:
                logger.warning("Column %s is absent", col)
                continue
            outliers = ((out[col] < low) | (out[col] > high)).sum()
            logger.debug(f"{col}: capping {outliers} of {len(out)} values")
            out[col] = out[col].clip(lower=low, upper=high)
        out = out.fillna(self.medians_)
        logger.info("Capped %s in %.3f s", out.shape, time.perf_counter() - started)
        return out


@member("transformer, capping with logs and timing")
def capping():
    return estimator(make_pipeline(IqrCapper(), StandardScaler(), Ridge()), NUMBERS, "spend")


class AddedAttributes(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def __init__(self, with_logs=True):
        self.with_logs = with_logs

    def fit(self, X, y=None):
        X = validate_data(self, X)
        self.center_, self.spread_ = X.mean(axis=0), X.std(axis=0)
        return self

    def transform(self, X):
        X = validate_data(self, X, reset=False)
        z = (X - self.center_) / self.spread_
        per_visit = X[:, 3] / np.maximum(X[:, -1], 1)
        out = np.c_[z, per_visit, np.linalg.norm(z[:, :3], axis=1)]
        if self.with_logs:
            out = np.hstack([out, np.sign(X[:, 1:3]) * np.log1p(np.abs(X[:, 1:3]))])
        return out


@member("transformer, NumPy slices and stacks")
def numpy_attributes():
    return estimator(make_pipeline(SimpleImputer(), AddedAttributes(), Ridge()), NUMBERS, "spend")


class BusinessRules(Stateless):
    def transform(self, X):
        df = X.copy()
        df.loc[(df["age"] < 18) | (df["age"] > 100), "age"] = np.nan
        df.loc[df["income"].isnull(), "income"] = df["monthly"] * 600
        overdrawn = df["balance"] < 0
        df["debt"] = 0.0
        df.loc[overdrawn, "debt"] = -df.loc[overdrawn, "balance"]
        df.loc[overdrawn & ~df["is_member"], "monthly"] *= 1.1
        df["stage"] = "settled"
        df.loc[df["tenure"] <= 6, "stage"] = "new"
        df.loc[df["tenure"].between(48, 72), "stage"] = "loyal"
        df["stage"] = df["stage"].map({"new": 0, "settled": 1, "loyal": 2})
        df["balance"] = df["balance"].where(~overdrawn, 0).mask(lambda s: s > 5000, 5000)
        return df.astype({"is_member": int})


@member("transformer, loc with masks")
def masks():
    booster = XGBRegressor(n_estimators=20, max_depth=4, n_jobs=1)
    return estimator(make_pipeline(BusinessRules(), booster), [*NUMBERS, "is_member"], "spend")


class Bands(Stateless):
    AGES = [0, 25, 35, 50, 65, np.inf]

    def transform(self, X):
        X = X.copy()
        names = ["young", "adult", "middle", "senior", "retired"]
        X["age_group"] = pd.cut(X["age"], bins=self.AGES, labels=names).astype(str)
        X["cohort"] = pd.cut(X["tenure"], [0, 12, 24, 48, 72], labels=False, include_lowest=True)
        X["price"] = pd.cut(
            X["monthly"], [0, 35, 70, 1000], right=False, labels=["lo", "mid", "hi"]
        )
        X["wealth"] = np.select(
            [X["balance"] < 0, X["balance"] < 1000, X["balance"] < 5000],
            ["debt", "thin", "fine"],
            default="rich",
        )
        X["visit_band"] = np.digitize(X["visits"], [1, 3, 5])
        return X


@member("transformer, cut and select")
def bands():
    encode = ColumnTransformer(
        [
            ("bands", OneHotEncoder(handle_unknown="ignore"), ["age_group", "price", "wealth"]),
            ("numbers", SimpleImputer(), ["cohort", "visit_band"]),
        ]
    )
    model = make_pipeline(Bands(), encode, LogisticRegression())
    return estimator(model, ["age", *COMPLETE], **PROBABILITIES)


class RowStatistics(BaseEstimator, TransformerMixin):
    def fit(self, X, y=None):
        self.mean_, self.std_ = X.mean(), X.std()
        return self

    def transform(self, X):
        z = X.sub(self.mean_).div(self.std_)
        stats = pd.DataFrame(index=X.index)
        stats["n_missing"] = X.isna().sum(axis=1)
        stats["mean"] = z.mean(axis=1)
        stats["std"] = z.std(axis=1)
        stats["median"] = z.median(axis=1)
        stats["range"] = z.max(axis=1) - z.min(axis=1)
        stats["extreme"] = (z.abs() > 2).any(axis=1).astype("int8")
        stats["tens"] = X["monthly"].round(-1) + np.floor(X["balance"] / 1000)
        return pd.concat([z.add_prefix("z_"), stats, X.isna().add_suffix("_na") * 1], axis=1)


@member("transformer, statistics along rows")
def row_statistics():
    return estimator(make_pipeline(RowStatistics(), SimpleImputer(), Ridge()), NUMBERS, "spend")


class CategoryCleaner(BaseEstimator, TransformerMixin):
    def __init__(self, columns, min_share=0.15):
        self.columns = columns
        self.min_share = min_share

    def fit(self, X, y):
        shares = {c: X[c].value_counts(normalize=True) for c in self.columns}
        self.frequent_ = {c: list(s.index[s >= self.min_share]) for c, s in shares.items()}
        self.shares_ = {c: s.to_dict() for c, s in shares.items()}
        self.means_ = {c: y.groupby(X[c]).mean() for c in self.columns}
        self.prior_ = y.mean()
        return self

    def transform(self, X):
        X = X.copy()
        for c in self.columns:
            X[f"{c}_share"] = X[c].map(self.shares_[c]).fillna(0)
            X[c] = np.where(X[c].isin(self.frequent_[c]), X[c], "Rare")
            X[c + "_mean"] = X[c].map(self.means_[c]).fillna(self.prior_)
        X["paperless"] = X["paperless"].replace({"yes": "Yes", "no": "No"}).eq("Yes").astype(int)
        return X.drop(self.columns, axis=1)


@member("transformer, rare labels and fitted maps")
def fitted_maps():
    boosting = GradientBoostingRegressor(n_estimators=20, random_state=0)
    model = make_pipeline(CategoryCleaner(["plan", "region"]), boosting)
    return estimator(model, ["plan", "region", "paperless", "monthly"], "spend")


class Dummies(TransformerMixin):
    def fit(self, X, y=None):
        self.columns = pd.get_dummies(X, columns=["plan", "region"], dummy_na=True).columns
        return self

    def transform(self, X):
        encoded = pd.get_dummies(X, columns=["plan", "region"], dummy_na=True)
        return encoded.reindex(columns=self.columns, fill_value=0).astype(float)


@member("transformer, get_dummies and reindex")
def dummies():
    model = make_pipeline(Dummies(), StandardScaler(), LogisticRegression())
    return estimator(model, ["plan", "region", "is_member", *COMPLETE], "tier")


class GroupStatistics(BaseEstimator, TransformerMixin):
    def fit(self, X, y=None):
        self.regions_ = X.groupby("region")["monthly"].agg(["mean", "std"]).reset_index()
        by_pair = X.groupby(["region", "is_member"], as_index=False)
        self.incomes_ = by_pair.agg(usual_income=("income", "median"))
        return self

    def transform(self, X):
        df = X.merge(self.regions_, on="region", how="left")
        df = pd.merge(df, self.incomes_, how="left", on=["region", "is_member"])
        df["monthly_z"] = (df["monthly"] - df["mean"]) / df["std"]
        df["income"] = df["income"].fillna(df["usual_income"])
        df.index = X.index
        return df[[c for c in df.columns if c not in ("region", "std")]]


@member("transformer, merge with fitted tables")
def merged():
    model = make_pipeline(GroupStatistics(), lightgbm())
    return estimator(model, ["region", "is_member", "income", "monthly"], **PROBABILITIES)


class RiskPoints(Stateless):
    @staticmethod
    def _age_band(age):
        if pd.isna(age):
            return -1
        elif age < 30:
            return 0
        elif 30 <= age < 60:
            return 1
        return 2

    def _points(self, row):
        points = 0
        if row["plan"] in ("basic", "family") and row["tenure"] < 12:
            points += 2
        if row["balance"] < 0 or not row["is_member"]:
            points += 1
        if row.visits == 0:
            return points
        return min(points + row["monthly"] / row["visits"] / 20, 5)

    def transform(self, X):
        out = pd.DataFrame()
        out["age_band"] = X["age"].apply(self._age_band)
        out["log_balance"] = X["balance"].apply(lambda v: math.log(v) if v > 0 else 0.0)
        out["premium"] = X["plan"].apply(lambda p: 1 if p == "premium" else 0)
        out["points"] = X.apply(self._points, axis=1)
        return out


@member("transformer, apply on values and rows")
def applied():
    columns = ["age", "plan", "is_member", *COMPLETE]
    return estimator(make_pipeline(RiskPoints(), Ridge()), columns, "spend")


class Household(Stateless):
    def transform(self, X):
        children = X["children"].astype("Int64")
        return X.assign(
            children_unknown=children.isna().astype(int),
            size=(children + 1).fillna(1).astype("int64"),
            large=(children >= 3).fillna(False).astype(bool),
            income_per_head=lambda d: d["income"] / d["size"],
            children=children.astype("float64"),
        )


@member("transformer, nullable integers")
def nullable():
    model = make_pipeline(Household(), HistGradientBoostingClassifier(max_iter=15))
    return estimator(model, ["children", "income", "monthly"], **PROBABILITIES)


class AsCategories(BaseEstimator, TransformerMixin):
    def fit(self, X, y=None):
        words = X.select_dtypes(exclude="number")
        self.levels_ = {c: sorted(words[c].dropna().unique()) for c in words}
        return self

    def transform(self, X):
        X = X.copy()
        for name in X.columns:
            if pd.api.types.is_numeric_dtype(X[name]):
                X[name] = X[name].astype(np.float32)
            else:
                known = X[name].where(X[name].isin(self.levels_[name]))
                X[name] = pd.Categorical(known, categories=self.levels_[name])
        X["region"] = X["region"].cat.codes
        return X


@member("transformer, fitted categories for LightGBM")
def categories():
    model = make_pipeline(AsCategories(), lightgbm())
    return estimator(model, ["plan", "region", "age", "monthly"], **PROBABILITIES)


@member("transformer, from code_paths in skops format")
def from_package():
    return estimator(
        make_pipeline(churnlib("steps").FeatureBuilder(), logistic()),
        [*NUMBERS, "plan"],
        serialization_format="skops",
        skops_trusted_types=["churnlib.steps.FeatureBuilder", "numpy.dtype"],
        code_paths=[str(CHURNLIB)],
    )
