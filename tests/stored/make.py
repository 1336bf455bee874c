"""Writes what tests/stored keeps of a release: exports, and a rules file with its tags.

    python tests/stored/make.py tests/stored/format_N

Run it from the release's own checkout, once. The `tvm` target is left out, because its library is
compiled for the CPU that made it.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import keras
import mlflow
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mlflow_export

RULES = """\
# Each kind of condition, a file beside the rules, and options in both spellings.
version: 1
rules:
  - model: "network"
    when: {alias: champion}
    to: [onnx, openvino]
    set: {openvino.precision: fp16, onnx: {opset: 17}}
    samples: rows.csv
    labels: labels.txt
  - model: "net*"
    when: {created_since: 2020-01-01}
    set: {onnx.variant: plain}
  - model: churn
    when: {stage: Production}
    to: onnx, openvino
"""
EXPORTS = {
    "network": [
        *(("onnx", "fp32"), ("onnx", "fp16"), ("onnx", "int8")),
        *(("openvino", "fp32"), ("openvino", "fp16"), ("openvino", "int8")),
        *(("tflite", "fp32"), ("tflite", "int8"), ("tf_frozen", "fp32"), ("android", "fp32")),
    ],
    "churn": [("onnx", "fp32")],
}


def log_network(rng):
    keras.utils.set_random_seed(0)
    rows = rng.normal(size=(440, 6)).astype(np.float32)
    layers = [keras.Input((6,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(3)]
    model = keras.Sequential(layers)
    signature = mlflow.models.infer_signature(rows, model.predict(rows, verbose=0))
    mlflow.tensorflow.log_model(
        model, name="network", signature=signature, registered_model_name="network"
    )
    return rows[:400], rows[400:]


def log_churn(rng):
    rows = pd.DataFrame({"plan": rng.choice(["a", "b", "c"], 240), "use": rng.normal(size=240)})
    left = np.where((rows["use"] > 0) ^ (rows["plan"] == "a"), "leaves", "stays")
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["plan"]), (StandardScaler(), ["use"])
    )
    model = make_pipeline(encode, RandomForestClassifier(3, max_depth=4, random_state=0))
    mlflow.sklearn.log_model(
        model.fit(rows[:200], left[:200]),
        name="churn",
        input_example=rows[:2],
        registered_model_name="churn",
        serialization_format="cloudpickle",
    )
    return rows[:200], rows[200:]


def store_exports(name, samples, fresh, into, work):
    """Beside each export stand rows that its check did not see, and the source's answers."""
    uri = f"models:/{name}/1"
    answers = np.asarray(mlflow.pyfunc.load_model(uri).predict(fresh))
    rows = fresh.to_dict("list") if isinstance(fresh, pd.DataFrame) else fresh.tolist()
    (into / f"{name}.json").write_text(json.dumps({"rows": rows, "answers": answers.tolist()}))
    for target, precision in EXPORTS[name]:
        options = {} if precision == "fp32" else {f"{target}.precision": precision}
        options |= {"check.agreement": 0.9} if precision == "int8" else {}
        given = samples if precision == "int8" else None
        result = mlflow_export.export(
            uri, target, samples=given, options=options, output_dir=work / name
        )
        result.raise_for_status()
        label = result.exports[0].label
        shutil.make_archive(str(into / f"{name}-{label}"), "zip", work / name / label)


def store_rules(client, samples, into):
    (into / "rules.yaml").write_text(RULES)
    (into / "labels.txt").write_text("low\nmiddle\nhigh\n")
    pd.DataFrame(samples[:12].round(3)).to_csv(into / "rows.csv", index=False, header=False)
    client.set_registered_model_alias("network", "champion", "1")
    client.transition_model_version_stage("churn", "1", "Production")
    mlflow_export.reconcile(into / "rules.yaml")
    versions = [client.get_model_version(name, "1") for name in EXPORTS]
    fields = ("name", "version", "creation_timestamp", "source", "current_stage", "status", "tags")
    exports = [e for name in EXPORTS for e in mlflow_export.list_exports(f"models:/{name}/1")]
    models = [client.get_logged_model(e.model_uri.removeprefix("models:/")) for e in exports]
    content = {
        "versions": [
            {field: getattr(v, field) for field in fields} | {"aliases": list(v.aliases)}
            for v in versions
        ],
        "exports": [{"model_id": m.model_id, "tags": m.tags, "params": m.params} for m in models],
    }
    (into / "tags.json").write_text(json.dumps(content, indent=1) + "\n")


def main(into, work):
    into.mkdir(parents=True)
    mlflow.set_tracking_uri(f"sqlite:///{work / 'mlflow.db'}")
    client = mlflow.MlflowClient()
    mlflow.set_experiment(experiment_id=client.create_experiment("stored", str(work / "files")))
    rng = np.random.default_rng(0)
    with mlflow.start_run():
        logged = {"network": log_network(rng), "churn": log_churn(rng)}
    for name, (samples, fresh) in logged.items():
        store_exports(name, samples, fresh, into, work)
    store_rules(client, logged["network"][0], into)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).absolute(), Path(folder))
