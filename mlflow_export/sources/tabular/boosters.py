"""Models of MLflow's `xgboost`, `lightgbm` and `catboost` flavors."""

from __future__ import annotations

import inspect
from typing import Any

from mlflow_export.sources.tabular.adapter import SklearnAdapter


class XGBoostAdapter(SklearnAdapter):
    fixes_params = True

    def _load(self) -> Any:
        import mlflow.xgboost

        return mlflow.xgboost.load_model(str(self.folder))

    def built_in_params(self) -> dict[str, Any]:
        """MLflow passes on the params that `predict` has a keyword for, and drops the others."""
        if not (params := super().built_in_params()):
            return {}
        keywords = inspect.signature(self._model.predict).parameters
        return {n: v for n, v in params.items() if n in keywords and n != "validate_features"}

    def _call(self, method: str, data: Any) -> Any:
        import xgboost

        if isinstance(self._model, xgboost.Booster):
            data = xgboost.DMatrix(data, enable_categorical=True)
        function, params = getattr(self._model, method), self.built_in_params()
        keywords = inspect.signature(function).parameters if params else ()
        return function(data, **{n: v for n, v in params.items() if n in keywords})


class LightGbmAdapter(SklearnAdapter):
    spaces_as_underscores = True

    def _load(self) -> Any:
        import mlflow.lightgbm

        return mlflow.lightgbm.load_model(str(self.folder))


class CatBoostAdapter(SklearnAdapter):
    def _load(self) -> Any:
        import mlflow.catboost

        return mlflow.catboost.load_model(str(self.folder))

    def _classes(self) -> Any:
        """A plain `CatBoost` has classes too, but answers with raw scores."""
        return super()._classes() if hasattr(self._model, "predict_proba") else None
