"""Custom transformers of strings and dates."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from benchmarks.zoo.custom.columns import PROBABILITIES, Stateless, lightgbm, logistic
from benchmarks.zoo.custom.members import estimator, member


def by_type():
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (words, make_column_selector(dtype_exclude="number")),
    )


class TidyText(Stateless):
    def transform(self, X):
        X = X.copy()
        X.columns = [name.strip().lower() for name in X.columns]
        for col in ["city", "plan"]:
            X[col] = X[col].str.strip().str.lower()
            X[col] = X[col].replace(["", "n/a", "nan"], np.nan).fillna("unknown")
        X["city"] = X["city"].str.replace(" ", "_")
        X["paperless"] = X["paperless"].str.upper().map({"YES": 1, "NO": 0})
        return X


@member("strings, strip and lower before one-hot")
def tidy():
    model = make_pipeline(TidyText(), by_type(), LogisticRegression())
    return estimator(model, ["city", "plan", "paperless", "monthly"], **PROBABILITIES)


class CodeParts(Stateless):
    def transform(self, X):
        sku, email = X["sku"].fillna(""), X["email"]
        return pd.DataFrame(
            {
                "family": sku.str[:2].str.upper(),
                "last_character": sku.str.slice(-1),
                "sku_length": sku.str.len(),
                "is_ab": sku.str.startswith("AB").astype(int),
                "is_promo": sku.str.contains("PROMO", regex=False).astype(int),
                "academic": email.str.endswith(".edu", na=False).astype(int),
                "webmail": email.str.contains("gmail|yahoo", case=False, na=False).astype(int),
                "email_length": email.str.len(),
            }
        )


@member("strings, prefix, contains, slice and length")
def code_parts():
    return estimator(make_pipeline(CodeParts(), by_type(), Ridge()), ["sku", "email"], "spend")


class Crosses(Stateless):
    def transform(self, X):
        X = X.copy()
        X["domain"] = X["email"].str.split("@").str[-1].str.lower().fillna("none")
        X["plan_region"] = X["plan"].fillna("none") + "_" + X["region"]
        X["is_member"] = X["is_member"].astype(str)
        return X[["domain", "plan_region", "is_member"]]


@member("strings, split and joined columns")
def crosses():
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = make_pipeline(Crosses(), encoder, lightgbm())
    return estimator(model, ["email", "plan", "region", "is_member"], **PROBABILITIES)


class NumbersFromText(Stateless):
    def transform(self, X):
        X = X.copy()
        X["total"] = pd.to_numeric(X["total"], errors="coerce").fillna(X["monthly"] * X["tenure"])
        X["term"] = X["term"].str.replace("months", "").str.strip().astype(int)
        return X


@member("strings, numbers written as text")
def numbers_from_text():
    model = make_pipeline(NumbersFromText(), logistic())
    return estimator(model, ["total", "term", "monthly", "tenure"], **PROBABILITIES)


def market_of(city):
    if not isinstance(city, str):
        return "unknown"
    city = city.strip().lower()
    if city in {"oslo", "zürich"}:
        return "europe"
    if city.startswith("new") or "paulo" in city:
        return "americas"
    return "other" if len(city) > 3 else "unknown"


class Markets(Stateless):
    def transform(self, X):
        X = X.copy()
        X["city"] = X["city"].apply(market_of)
        X["sku"] = X["sku"].map(lambda s: str(s)[0] if pd.notnull(s) and s else "U")
        return X


@member("strings, Python methods in apply")
def markets():
    model = make_pipeline(Markets(), by_type(), LogisticRegression())
    return estimator(model, ["city", "sku", "visits"], "tier", **PROBABILITIES)


class CodesAsText(Stateless):
    def transform(self, X):
        account = X["customer_id"].astype(str).str.zfill(7)
        return pd.DataFrame(
            {
                "visits": X["visits"].astype(str),
                "branch": account.str[:2],
                "years_region": (X["tenure"] // 12).astype(str) + "_" + X["region"],
                "age": X["age"].astype(str),
            }
        )


@member("strings, numbers as categories")
def codes_as_text():
    imputer = SimpleImputer(strategy="constant", fill_value="missing")
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(CodesAsText(), imputer, encoder, LogisticRegression())
    return estimator(model, ["customer_id", "visits", "tenure", "region", "age"], **PROBABILITIES)


class Patterns(Stateless):
    def transform(self, X):
        X = X.copy()
        email = X["email"].fillna("")
        X[["family", "number"]] = X["sku"].str.split("-", n=1, expand=True)
        X["term"] = X["term"].str.extract(r"(\d+)", expand=False).astype(float)
        X["host"] = email.str.extract(r"@([a-z]+)\.", expand=False)
        X["digits"] = email.apply(lambda text: sum(c.isdigit() for c in text))
        X["words"] = X["city"].str.split().str.len()
        X["capitals"] = X["city"].str.count("[A-Z]")
        X["webmail"] = email.apply(lambda text: any(w in text for w in ["gmail", "yahoo"])) * 1
        X["elsewhere"] = (~email.str.contains("corp")).astype(int)
        return X.drop(columns=["sku", "number", "email", "city"])


@member("strings, extract, counts and keywords")
def patterns():
    model = make_pipeline(Patterns(), by_type(), Ridge())
    return estimator(model, ["sku", "email", "term", "city"], "spend")


class DateParts(Stateless):
    def __init__(self, column="signup", reference="2025-01-01"):
        self.column = column
        self.reference = reference

    def transform(self, X):
        X = X.copy()
        dates = pd.to_datetime(X[self.column])
        for part in ("year", "month", "day", "dayofweek", "quarter"):
            X[f"{self.column}_{part}"] = getattr(dates.dt, part)
        X["weekend"] = dates.dt.weekday.isin([5, 6]).astype(int)
        X["account_days"] = (pd.Timestamp(self.reference) - dates).dt.days
        X["before_relaunch"] = (dates < "2021-01-03").astype(int)
        return X.drop(columns=self.column)


@member("dates, parts of ISO text")
def date_parts():
    model = make_pipeline(DateParts(), StandardScaler(), Ridge())
    return estimator(model, ["signup", "monthly"], "spend")


class Recency(Stateless):
    def transform(self, X):
        seen = pd.to_datetime(X["last_seen"], errors="coerce")
        signup = pd.to_datetime(X["signup"], format="%Y-%m-%d")
        features = {"active_years": (seen - signup).dt.days / 365.25}
        for name, values, period in [("hour", seen.dt.hour, 24), ("day", seen.dt.dayofyear, 365)]:
            features[name + "_sin"] = np.sin(2 * np.pi * values / period)
            features[name + "_cos"] = np.cos(2 * np.pi * values / period)
        features["night"] = ((seen.dt.hour >= 22) | (seen.dt.hour < 6)).astype(float)
        features["week"] = signup.dt.isocalendar().week.astype(int)
        return pd.DataFrame(features, index=X.index)


@member("dates, cycles and differences of text")
def recency():
    return estimator(make_pipeline(Recency(), logistic()), ["signup", "last_seen"], **PROBABILITIES)


class Delivery(Stateless):
    def transform(self, X):
        X = X.copy()
        for col in ("ordered", "shipped"):
            if not pd.api.types.is_datetime64_any_dtype(X[col]):
                X[col] = pd.to_datetime(X[col])
        wait = X["shipped"] - X["ordered"]
        X["wait_hours"] = (wait.dt.total_seconds() / 3600).clip(0, 500)
        X["late"] = wait > pd.Timedelta(days=7)
        X["unshipped"] = X["shipped"].isna()
        X["minute_of_day"] = X["ordered"].dt.hour * 60 + X["ordered"].dt.minute
        X["month_end"] = X["ordered"].dt.is_month_end
        X["friday"] = X["ordered"].dt.day_name() == "Friday"
        return X.drop(["ordered", "shipped"], axis="columns").astype(float)


@member("dates, datetime columns with gaps")
def delivery():
    model = make_pipeline(Delivery(), logistic())
    return estimator(model, ["ordered", "shipped", "monthly"], **PROBABILITIES)
