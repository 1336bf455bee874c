"""A PythonModel that is logged as code."""

import mlflow
import pandas as pd
from mlflow.models import ModelConfig, set_model

config = ModelConfig()
AS_OF = pd.Timestamp(config.get("as_of"))


def features(df):
    out = df[["monthly"]].copy()
    out["years"] = (AS_OF - pd.to_datetime(df["signup"])).dt.days / 365
    out["home"] = df["city"].str.strip().str.title().isin(config.get("home_cities"))
    return out


class Retention(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        import joblib

        self.classifier = joblib.load(context.artifacts["classifier"])

    def predict(self, context, model_input, params=None):
        risk = self.classifier.predict_proba(features(model_input))[:, -1]
        answer = pd.DataFrame({"risk": risk})
        answer["action"] = (answer["risk"] > config.get("cutoff")).map(
            {True: "call", False: "wait"}
        )
        return answer


set_model(Retention())
