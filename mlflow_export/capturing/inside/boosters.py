"""Captured CatBoost models, and boosters as XGBoost's and LightGBM's own `train` returns them."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow_export.capturing.inside import tables
from mlflow_export.capturing.inside.saving import Written, requirements

_CLASSES = {"xgboost": "Booster", "lightgbm": "Booster", "catboost": "CatBoost"}


def is_model(value: Any) -> bool:
    return _library(value) is not None


def unwrap(model: Any) -> Any:
    return model


def why_skipped(model: Any) -> str | None:
    asked = {"xgboost": "num_boosted_rounds", "lightgbm": "num_trees", "catboost": "is_fitted"}
    return None if getattr(model, asked[str(_library(model))])() else "it is not fitted"


def parts(model: Any) -> Iterable[Any]:
    return ()


def save(model: Any, folder: Path, variables: Mapping[str, Any]) -> Written:
    library = str(_library(model))
    if library == "xgboost":
        matrix = sys.modules[library].DMatrix
        rows, signature = tables.find_input(
            model,
            lambda rows: model.predict(matrix(rows, enable_categorical=True)),
            model.feature_names,
            model.num_features(),
        )
    else:
        is_lightgbm = library == "lightgbm"
        names, unnamed = (
            (model.feature_name(), "Column_") if is_lightgbm else (model.feature_names_, "")
        )
        is_named = names != [f"{unnamed}{number}" for number in range(len(names))]
        rows, signature = tables.find_input(
            model, model.predict, names if is_named else None, len(names)
        )
    importlib.import_module(f"mlflow.{library}").save_model(
        model, str(folder), signature=signature or False, pip_requirements=requirements(library)
    )
    return Written(library, signature is not None, rows)


def _library(value: Any) -> str | None:
    kinds = {n: getattr(sys.modules[n], kind) for n, kind in _CLASSES.items() if n in sys.modules}
    return next((name for name, kind in kinds.items() if isinstance(value, kind)), None)
