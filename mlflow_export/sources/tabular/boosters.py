"""Models of MLflow's `xgboost` and `lightgbm` flavors: native boosters and scikit-learn ones."""

from __future__ import annotations

from typing import Any

from mlflow_export.sources.tabular.adapter import SklearnAdapter


class XGBoostAdapter(SklearnAdapter):
    def _load(self) -> Any:
        import mlflow.xgboost

        return mlflow.xgboost.load_model(str(self.folder))

    def _call(self, method: str, data: Any) -> Any:
        import xgboost

        if isinstance(self._model, xgboost.Booster):
            data = xgboost.DMatrix(data, enable_categorical=True)
        return super()._call(method, data)


class LightGbmAdapter(SklearnAdapter):
    spaces_as_underscores = True
    packages = ("lightgbm",)

    def _load(self) -> Any:
        import mlflow.lightgbm

        return mlflow.lightgbm.load_model(str(self.folder))
