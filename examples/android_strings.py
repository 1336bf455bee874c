"""Export a pyfunc with pandas features and a threshold to an AAR, and call that from Java.

The last step needs a JDK, 11 or later. It runs the archive's own jar and library on this machine.
"""

import os
import platform
import subprocess
import tempfile
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import mlflow_export

rng = np.random.default_rng(0)
customers = pd.DataFrame(
    {
        "months": rng.uniform(1, 60, 300).round(),
        "bill": rng.normal(60, 20, 300).round(2),
        "plan": rng.choice(["basic", "plus", "family"], 300),
        "city": rng.choice(["Köln", "Lyon", "Porto"], 300),
    }
)
risk = customers["bill"] - customers["months"] + 20 * (customers["plan"] == "basic")
outcome = np.where(risk + rng.normal(0, 10, 300) > 40, "leaves", "stays")


def features(rows):
    plan = rows["plan"].str.strip().str.lower()
    return pd.DataFrame(
        {
            "bill": rows["bill"].clip(0, 200),
            "tenure": np.log1p(rows["months"].clip(lower=0)),
            "basic": plan == "basic",
            "abroad": ~rows["city"].fillna("Köln").isin(["Köln"]),
        }
    ).astype(float)


class Churn(mlflow.pyfunc.PythonModel):
    def __init__(self, classifier):
        self.classifier = classifier

    def predict(self, context, model_input, params=None):
        risk = self.classifier.predict_proba(features(model_input))[:, 1]
        return pd.DataFrame({"decision": np.where(risk > 0.3, "call", "wait"), "risk": risk})


model = Churn(LogisticRegression(max_iter=500).fit(features(customers), outcome == "leaves"))
with mlflow.start_run():
    logged = mlflow.pyfunc.log_model(
        name="churn",
        python_model=model,
        input_example=customers[:5],
        pip_requirements=["scikit-learn"],
    )

# Phones need arm64-v8a. This machine's own ABI is there for the call from Java below.
abi = {"x86_64": "x86_64", "aarch64": "arm64-v8a"}[platform.machine()]
options = {"android": {"name": "churn", "inputs": "packed", "abis": ["arm64-v8a", abi]}}
mlflow_export.export(
    logged.model_uri, "android", options=options, output_dir="out"
).raise_for_status()

with tempfile.TemporaryDirectory() as folder:
    zipfile.ZipFile("out/android/churn.aar").extractall(folder)
    libraries = Path(folder, "jni", abi)
    loaded = [Path(word) for word in Path("/proc/self/maps").read_text().split() if ".so" in word]
    for name in ("libc.so", "libm.so"):  # Android's names, for glibc's libraries
        (libraries / name).symlink_to(next(path for path in loaded if path.name == f"{name}.6"))
    program = Path(__file__).with_name("Churn.java")
    decisions = subprocess.check_output(
        ["java", "-Dfile.encoding=UTF-8", "-cp", f"{folder}/classes.jar", program],
        env=os.environ | {"LD_LIBRARY_PATH": str(libraries)},
        text=True,
    ).split()

asked = pd.DataFrame(
    [(3.0, 95.5, "basic", "Köln"), (48.0, 40.0, "family", None), (12.0, 80.0, "platinum", "東京")],
    columns=customers.columns,
)
same = np.array(decisions) == mlflow.pyfunc.load_model(logged.model_uri).predict(asked)["decision"]
print(f"Java says {decisions}: the source's answer for {same.sum()} of {len(asked)} rows")
