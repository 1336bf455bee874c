"""Run by an old environment's Python: saves two models and their answers in the folder given."""

import sys
from pathlib import Path

import mlflow.sklearn
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

folder = Path(sys.argv[1])
rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "c"])
train, fresh = rows[:200], rows[200:]
pins = [f"{m}=={__import__(m).__version__}" for m in ("mlflow", "numpy", "pandas", "scipy")]
pins += [f"scikit-learn=={__import__('sklearn').__version__}", "cloudpickle"]
models = {
    "forest": make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=0)).fit(
        train, train.a + train.b > 0
    ),
    "line": LinearRegression().fit(train, train.a - train.c),
}
fresh.to_json(folder / "fresh.json", double_precision=15)
for name, model in models.items():
    mlflow.sklearn.save_model(model, folder / name, input_example=train[:5], pip_requirements=pins)
    np.save(folder / f"{name}.npy", model.predict(pd.read_json(folder / "fresh.json")))
