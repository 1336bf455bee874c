"""A function that is logged as code."""

import mlflow
import numpy as np

WEIGHTS = {"balance": -0.0004, "monthly": 0.02, "children": 0.3}


def predict(model_input):
    df = model_input.fillna({"children": 0})
    logit = sum(weight * df[name].astype(float) for name, weight in WEIGHTS.items()) - 1.2
    bulky = df["sku"].str.upper().str.startswith(("XL", "CD"), na=False)
    df["cost"] = np.ceil(4.5 + 10 / (1 + np.exp(-logit))) + 3 * bulky
    df["free"] = df["monthly"].ge(100) & ~bulky
    return df[["cost", "free"]]


mlflow.models.set_model(predict)
