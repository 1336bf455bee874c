"""Run by an old environment's Python: saves two models and their answers in the folder given."""

import sys
from pathlib import Path

import mlflow.sklearn
import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Binarizer, OneHotEncoder, StandardScaler

folder = Path(sys.argv[1])
rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "c"])
train, fresh = rows[:200], rows[200:]
pins = [f"{m}=={__import__(m).__version__}" for m in ("mlflow", "numpy", "pandas", "scipy")]
pins += [f"scikit-learn=={__import__('sklearn').__version__}", "cloudpickle"]
# Each of these keeps its state, or computes, otherwise than in later releases.
members = {
    "forest": CalibratedClassifierCV(ensemble.RandomForestClassifier(5, random_state=0), cv=2),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=5),
    "real": ensemble.AdaBoostClassifier(n_estimators=5),
    "discrete": ensemble.AdaBoostClassifier(n_estimators=5, algorithm="SAMME"),
}
features = make_union(StandardScaler(), make_pipeline(Binarizer(), OneHotEncoder()))
votes = ensemble.VotingClassifier(list(members.items()), voting="soft")
models = {
    "forest": make_pipeline(features, votes).fit(train, np.digitize(train.a + train.b, [-1, 1])),
    "line": LinearRegression().fit(train, train.a - train.c),
}
fresh.to_json(folder / "fresh.json", double_precision=15)
for name, model in models.items():
    mlflow.sklearn.save_model(model, folder / name, input_example=train[:5], pip_requirements=pins)
    np.save(folder / f"{name}.npy", model.predict(pd.read_json(folder / "fresh.json")))
