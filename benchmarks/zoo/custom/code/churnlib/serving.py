import joblib
import mlflow
import pandas as pd


class ChurnService(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        bundle = joblib.load(context.artifacts["bundle"])
        self._pipeline = bundle["pipeline"]
        self._threshold = float(bundle.get("threshold", 0.5))

    def predict(self, context, model_input, params=None):
        if model_input.empty:
            return pd.DataFrame(columns=["customer_id", "score", "contact"])
        result = model_input[["customer_id"]].copy()
        result["score"] = self._pipeline.predict_proba(model_input)[:, 1]
        result["contact"] = result["score"].ge(self._threshold) & (model_input["tenure"] > 1)
        return result.reset_index(drop=True)
