"""Custom pyfuncs: the ways to log one, to call it, and to shape its answer."""

import json
import logging
import pickle
import time

import joblib
import numpy as np
import pandas as pd
import pydantic
from mlflow.pyfunc import PythonModel
from sklearn.ensemble import GradientBoostingClassifier, IsolationForest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, StandardScaler

from benchmarks.zoo.custom.columns import lightgbm, logistic
from benchmarks.zoo.custom.data import COMPLETE, NUMBERS, training
from benchmarks.zoo.custom.members import CHURNLIB, SCRIPTS, churnlib, member, pyfunc

# ruff: noqa: PTH123 - these are written with open(), as most are
logger = logging.getLogger("serving")


class ProbabilityWrapper(PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, context, model_input):
        return self.model.predict_proba(model_input)[:, 1]


@member("pyfunc, a column of probabilities")
def probabilities():
    return pyfunc(ProbabilityWrapper(logistic().fit(*training(NUMBERS))), NUMBERS)


class Decision(PythonModel):
    def load_context(self, context):
        self.model = joblib.load(context.artifacts["model"])
        with open(context.artifacts["settings"]) as file:
            self.settings = json.load(file)

    def predict(self, context, model_input, params=None):
        params = params or {}
        threshold = params.get("threshold", self.settings["threshold"])
        proba = self.model.predict_proba(model_input[self.settings["features"]])[:, 1]
        return pd.DataFrame(
            {
                "probability": proba.round(4),
                "prediction": (proba >= threshold).astype(int),
                "risk": np.where(proba > 0.7, "high", np.where(proba > 0.3, "medium", "low")),
                "model_version": self.settings["version"],
            }
        )


@member("pyfunc, artifacts and a threshold in params")
def decision():
    artifacts = {
        "model.joblib": lightgbm().fit(*training(NUMBERS)),
        "settings.json": {"features": NUMBERS, "threshold": 0.4, "version": "2.1"},
    }
    params = [{"threshold": 0.4}, {"threshold": 0.75}]
    return pyfunc(Decision(), ["customer_id", *NUMBERS], artifacts, params)


class ChosenMethod(PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, context, model_input, params=None):
        method = params.get("method") if params else "predict"
        if method == "predict":
            return self.model.predict(model_input)
        elif method == "predict_proba":
            return self.model.predict_proba(model_input)
        raise ValueError(f"Unknown method {method!r}")


@member("pyfunc, params choose the method")
def chosen_method():
    model = ChosenMethod(logistic().fit(*training(NUMBERS, "tier")))
    return pyfunc(model, NUMBERS, params=[{"method": "predict"}, {"method": "predict_proba"}])


class Validated(PythonModel):
    REGIONS = ("north", "south", "east", "west", "islands")

    def __init__(self, model):
        self.model = model

    def _validate(self, df):
        if not isinstance(df, pd.DataFrame):
            df = pd.DataFrame(df)
        missing = [c for c in NUMBERS if c not in df.columns]
        if missing:
            raise ValueError(f"Missing columns: {missing}")
        if df["age"].isnull().any():
            raise ValueError("age is required")
        if (df[["age", "income"]] < 0).any().any():
            raise ValueError("age and income cannot be negative")
        unknown = ~df["region"].isin(self.REGIONS)
        if unknown.any():
            raise ValueError(f"Unknown regions: {df.loc[unknown, 'region'].unique()}")
        return df[NUMBERS]

    def predict(self, context, model_input, params=None):
        start = time.time()
        logger.info("Scoring %d rows", len(model_input))
        try:
            scores = self.model.predict_proba(self._validate(model_input))[:, 1]
        except Exception as error:
            logger.debug("Scoring failed: %s", error)
            raise
        logger.info(f"Mean score {scores.mean():.3f}, in {time.time() - start:.2f} s")
        return pd.Series(scores, index=model_input.index, name="churn_score")


@member("pyfunc, validation that raises")
def validated():
    model = Validated(logistic().fit(*training(NUMBERS)))
    return pyfunc(
        model, [*NUMBERS, "region"], example=training([*NUMBERS, "region"])[0].dropna()[:5]
    )


class SeparateParts(PythonModel):
    def load_context(self, context):
        for name in ("encoders", "scaler", "model", "labels"):
            with open(context.artifacts[name], "rb") as file:
                setattr(self, name, pickle.load(file))

    def preprocess(self, data):
        data = data.copy()
        for col, encoder in self.encoders.items():
            known = set(encoder.classes_)
            data[col] = data[col].apply(lambda v: v if v in known else encoder.classes_[0])  # noqa: B023
            data[col] = encoder.transform(data[col])
        data[COMPLETE] = self.scaler.transform(data[COMPLETE])
        return data

    def predict(self, context, model_input):
        return self.labels.inverse_transform(self.model.predict(self.preprocess(model_input)))


@member("pyfunc, pickled label encoders and scaler")
def separate_parts():
    columns = ["region", "paperless", *COMPLETE]
    rows, y = training(columns, "tier")
    parts = SeparateParts()
    parts.encoders = {name: LabelEncoder().fit(rows[name]) for name in columns[:2]}
    parts.scaler, parts.labels = StandardScaler().fit(rows[COMPLETE]), LabelEncoder().fit(y)
    parts.model = GradientBoostingClassifier(n_estimators=10, random_state=0)
    parts.model.fit(parts.preprocess(rows), parts.labels.transform(y))
    artifacts = {f"{n}.pkl": getattr(parts, n) for n in ("encoders", "scaler", "model", "labels")}
    return pyfunc(SeparateParts(), columns, artifacts)


class Tiers(PythonModel):
    def __init__(self, model, columns):
        self.model, self.columns = model, columns
        self.names = {0: "Bronze", 1: "Gold", 2: "Silver"}

    def predict(self, context, model_input):
        X = pd.get_dummies(model_input)
        for col in self.columns:
            if col not in X.columns:
                X[col] = 0
        proba = self.model.predict_proba(X[self.columns])
        return {
            "tier": [self.names[i] for i in proba.argmax(axis=1)],
            "confidence": proba.max(axis=1).tolist(),
            "probabilities": proba.tolist(),
        }


@member("pyfunc, added dummies and a dict of lists")
def tiers():
    columns = ["plan", "region", *COMPLETE]
    rows, y = training(columns, "tier")
    encoded = pd.get_dummies(rows)
    return pyfunc(Tiers(logistic().fit(encoded, y), list(encoded.columns)), columns)


class Records(PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, context, model_input, params=None):
        labels = self.model.predict(model_input)
        shares = self.model.predict_proba(model_input)
        results = []
        for label, share in zip(labels, shares, strict=True):
            outcome = "churn" if label == 1 else "stay"
            results.append({"outcome": outcome, "probability": round(float(share[1]), 4)})
        return results


@member("pyfunc, a loop that builds records")
def records():
    return pyfunc(Records(logistic().fit(*training(NUMBERS))), NUMBERS)


class ClassTable(PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, context, model_input):
        shares = self.model.predict_proba(model_input)
        table = pd.DataFrame(shares, columns=self.model.classes_, index=model_input.index)
        ranked = np.sort(shares, axis=1)
        out = table.add_prefix("p_")
        out["best"] = table.idxmax(axis=1)
        out["margin"] = ranked[:, -1] - ranked[:, -2]
        out.loc[out["margin"] < 0.2, "best"] = "review"
        return out


@member("pyfunc, idxmax and a margin")
def class_table():
    return pyfunc(ClassTable(logistic().fit(*training(NUMBERS, "tier"))), NUMBERS)


class Scorecard(PythonModel):
    def load_context(self, context):
        self.model = joblib.load(context.artifacts["model"])
        self.factors = pd.read_csv(context.artifacts["regions"]).set_index("region")
        self.config = context.model_config

    def predict(self, context, model_input, params=None):
        df = model_input.join(self.factors, on="region")
        p = self.model.predict_proba(df[NUMBERS])[:, 1] * df["factor"].fillna(1.0)
        p = np.clip(p, 1e-4, 1 - 1e-4)
        points = self.config["base"] + self.config["doubling"] / np.log(2) * np.log((1 - p) / p)
        score = points.clip(300, 850).round().astype(int)
        grade = pd.cut(score, [299, 550, 620, 700, 850], labels=list("DCBA"))
        return pd.DataFrame({"score": score, "grade": grade.astype(str)})


@member("pyfunc, a scorecard with model_config and a CSV")
def scorecard():
    regions = pd.DataFrame({"region": ["north", "south", "east"], "factor": [0.9, 1.1, 1.25]})
    artifacts = {
        "model.joblib": logistic().fit(*training(NUMBERS)),
        "regions.csv": lambda path: regions.to_csv(path, index=False),
    }
    config = {"base": 600, "doubling": 20}
    return pyfunc(Scorecard(), [*NUMBERS, "region"], artifacts, model_config=config)


class Anomalies(PythonModel):
    def __init__(self, scaler, forest):
        self.scaler, self.forest = scaler, forest

    def predict(self, context, model_input):
        X = model_input.values if isinstance(model_input, pd.DataFrame) else np.array(model_input)
        if X.ndim == 1:
            X = X.reshape(1, -1)
        X = self.scaler.transform(X.astype("float32"))
        return {"score": -self.forest.score_samples(X), "anomaly": self.forest.predict(X) == -1}


@member("pyfunc, an array in and a dict of arrays out")
def anomalies():
    scaler = StandardScaler()
    scaled = scaler.fit_transform(training(COMPLETE)[0].values)
    model = Anomalies(scaler, IsolationForest(n_estimators=15, random_state=0).fit(scaled))
    return pyfunc(model, COMPLETE, given_as=pd.DataFrame.to_numpy)


@member("pyfunc, a plain function")
def plain_function():
    model = make_pipeline(StandardScaler(), Ridge()).fit(*training(COMPLETE, "spend"))

    def predict(model_input):
        estimate = model.predict(model_input[COMPLETE])
        discount = np.where(model_input["is_member"], 0.9, 1.0)
        return np.clip(estimate * discount, 10, None)

    return pyfunc(predict, [*COMPLETE, "is_member"])


class Pricing(PythonModel):
    FEES = {"basic": 5.0, "plus": 7.5, "premium": 12.0}

    def predict(self, context, model_input: pd.DataFrame, params=None) -> pd.DataFrame:
        quotes = []
        for _, row in model_input.iterrows():
            quote = row["monthly"] + self.FEES.get(row["plan"], 6.0)
            if row["tenure"] >= 24:
                quote *= 1 - params["loyalty"]
            try:
                per_visit = quote / int(row["visits"])
            except ZeroDivisionError:
                per_visit = quote
            quotes.append((max(quote, params["floor"]), per_visit))
        return pd.DataFrame(quotes, columns=["quote", "per_visit"])


@member("pyfunc, rules in iterrows with no model")
def pricing():
    params = [{"loyalty": 0.1, "floor": 25.0}, {"loyalty": 0.3}, {"loyalty": 0.0, "floor": 60.0}]
    return pyfunc(Pricing(), ["plan", "monthly", "tenure", "visits"], params=params)


class Customer(pydantic.BaseModel):
    monthly: float
    tenure: int
    region: str


class Hinted(PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, model_input: list[Customer], params=None) -> list[float]:
        rows = [[c.monthly / 100, c.tenure / 12, c.region == "north"] for c in model_input]
        return self.model.predict_proba(np.array(rows, dtype=float))[:, 1].tolist()


@member("pyfunc, type hints with pydantic")
def hinted():
    rows, y = training(columns := list(Customer.model_fields))
    X = np.column_stack([rows.monthly / 100, rows.tenure / 12, rows.region == "north"])
    model = Hinted(LogisticRegression().fit(X, y))
    return pyfunc(model, columns, given_as=lambda frame: frame.to_dict("records"))


@member("pyfunc, from code with dates and strings")
def from_code():
    rows, y = training(["monthly", "signup", "city"])
    features = pd.DataFrame(
        {
            "monthly": rows["monthly"],
            "years": (pd.Timestamp("2025-01-01") - pd.to_datetime(rows["signup"])).dt.days / 365,
            "home": rows["city"].str.strip().str.title().isin(["Oslo", "Zürich"]),
        }
    )
    return pyfunc(
        SCRIPTS / "retention.py",
        list(rows),
        {"classifier.joblib": logistic().fit(features, y)},
        model_config={"as_of": "2025-01-01", "home_cities": ["Oslo", "Zürich"], "cutoff": 0.6},
    )


@member("pyfunc, a function from code")
def function_from_code():
    columns = ["balance", "monthly", "children", "sku"]
    return pyfunc(SCRIPTS / "shipping.py", columns, example=training(columns)[0].dropna()[:5])


@member("pyfunc, from code_paths with a joblib bundle")
def from_package():
    columns = ["customer_id", *NUMBERS, "plan"]
    pipeline = make_pipeline(churnlib("steps").FeatureBuilder(), lightgbm()).fit(*training(columns))
    artifacts = {"bundle.joblib": {"pipeline": pipeline, "threshold": np.float64(0.45)}}
    model = churnlib("serving").ChurnService()
    return pyfunc(model, columns, artifacts, code_paths=[str(CHURNLIB)])
