"""CatBoost models, with its default handling of categories: one-hot, counters and combinations."""

from __future__ import annotations

import functools
from typing import Any

import catboost
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.zoo import data
from benchmarks.zoo.entry import Trained
from benchmarks.zoo.tabular import FRESH_ROWS, own_answer

_QUIET = {"iterations": 60, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
Classifier = functools.partial(catboost.CatBoostClassifier, **_QUIET)
Regressor = functools.partial(catboost.CatBoostRegressor, **_QUIET)
CATEGORIES = ["plan", "city", "shop", "size", "is member"]
PLANS = [
    *data.PLANS,
    "",
    "nan",
    "a name of more than sixty-four bytes, which hashes in blocks " * 3,
]
CITIES = ["Zürich", "São Paulo", "東京", "Oslo", "Llanfairpwllgwyngyll", "🏙" * 10]
SHOPS = [*range(-3, 20), 2**24 + 1, 2**24 + 2, 2**40 + 7]


def shoppers(rows: int, seed: int, unseen: bool = False) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows, and a score that depends on pairs of categories, and on a category with a number."""
    rng = np.random.default_rng(seed)
    plan, city, shop = (rng.integers(len(own), size=rows) for own in (PLANS, CITIES, SHOPS))
    z = rng.standard_normal((rows, 4))
    frame = pd.DataFrame(
        {
            "tenure": np.where(rng.random(rows) < 0.1, np.nan, (5 + 3 * z[:, 0]).round(1)),
            "plan": np.array(PLANS)[plan],
            "city": np.array(CITIES)[city],
            "bill": (60 + 20 * z[:, 1]).round(2),
            "shop": np.array(SHOPS)[shop],
            "size": np.where(z[:, 2] > 0, "S", "XL"),
            "is member": z[:, 3] > 0,
        }
    )
    if unseen:
        frame.loc[::7, "plan"], frame.loc[::11, "size"] = "Basic", "M"
        frame.loc[::5, "shop"] += 2**32
    score = np.sin(plan * 3 + city * plan) + np.cos(shop) * np.sign(z[:, 1]) + 0.5 * z[:, 0]
    return frame, score + np.sign(z[:, 2]) * (city % 2 - 0.5) + 0.5 * np.sign(z[:, 3])


def imputed(model: Any) -> Any:
    """The model gets an array of objects, with its categories first."""
    columns = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value="missing"), ["plan", "city", "shop"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["tenure", "bill"]),
    )
    return make_pipeline(columns, model)


_MODELS = {
    "CatBoost classifier, categories": (Classifier, {"cat_features": CATEGORIES}, "binary"),
    "CatBoost multiclass, categories": (Classifier, {"cat_features": CATEGORIES}, "names"),
    "CatBoost Tweedie, Lossguide, categories": (
        Regressor,
        {
            "cat_features": CATEGORIES,
            "loss_function": "Tweedie:variance_power=1.5",
            "grow_policy": "Lossguide",
        },
        "positive",
    ),
    "CatBoost MultiRMSE, missing values": (
        Regressor,
        {"loss_function": "MultiRMSE", "nan_mode": "Max"},
        "values",
    ),
    "CatBoost after imputers, categories": (Classifier, {"cat_features": [0, 1, 2]}, "bool"),
}


def train(name: str) -> Trained:
    kind, settings, target = _MODELS[name]
    model, has_strings = kind(**settings), "cat_features" in settings
    table = shoppers if has_strings else functools.partial(data.table, "gaps")
    x, score = table(1000, 0)
    fresh, _ = shoppers(FRESH_ROWS, 1, unseen=True) if has_strings else table(FRESH_ROWS, 1)
    flavor, logging = "catboost", {}
    if "imputers" in name:
        model, flavor, logging = imputed(model), "sklearn", {"serialization_format": "cloudpickle"}
        x.loc[::9, "city"] = fresh.loc[::9, "city"] = np.nan
    model.fit(x, data.target(target, score))
    answer = functools.partial(own_answer, model)
    return Trained(flavor, model, x[1:6], fresh, answer, logging)


MODELS = {name: functools.partial(train, name) for name in _MODELS}
