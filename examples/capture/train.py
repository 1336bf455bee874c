"""A training script with no MLflow code in it, and a path from the machine it was written on.

mlflow-export capture examples/capture/train.py --map /mnt/shared/churn=examples/capture \
    --output-dir exported --register churn -- --strength 0.5
"""

import argparse

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

parser = argparse.ArgumentParser()
parser.add_argument("--strength", type=float, default=1.0)
strength = parser.parse_args().strength

customers = pd.read_csv("/mnt/shared/churn/customers.csv", parse_dates=["joined"])
features = customers[["months", "monthly_fee", "plan"]]

encoder = make_column_transformer(
    (StandardScaler(), ["months", "monthly_fee"]),
    (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
)
model = make_pipeline(encoder, LogisticRegression(C=strength)).fit(features, customers["churned"])

accuracy = model.score(features, customers["churned"])
print(f"accuracy on the training rows: {accuracy:.2f}")
