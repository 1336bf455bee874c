"""Captured XGBoost and LightGBM boosters, as those libraries' own `train` returns them."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow_export.capturing.inside import tables
from mlflow_export.capturing.inside.saving import Written, requirements


def is_model(value: Any) -> bool:
    return _library(value) is not None


def unwrap(model: Any) -> Any:
    return model


def why_skipped(model: Any) -> str | None:
    rounds = model.num_boosted_rounds if _library(model) == "xgboost" else model.num_trees
    return None if rounds() else "it is not fitted"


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
        names, count = model.feature_name(), model.num_feature()
        is_named = names != [f"Column_{number}" for number in range(count)]
        rows, signature = tables.find_input(
            model, model.predict, names if is_named else None, count
        )
    importlib.import_module(f"mlflow.{library}").save_model(
        model, str(folder), signature=signature or False, pip_requirements=requirements(library)
    )
    return Written(library, signature is not None, rows)


def _library(value: Any) -> str | None:
    imported = (name for name in ("xgboost", "lightgbm") if name in sys.modules)
    return next((n for n in imported if isinstance(value, sys.modules[n].Booster)), None)
