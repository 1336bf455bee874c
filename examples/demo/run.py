"""`make demo`: log three models to a local store, and export each with one command."""

import os
import subprocess
import sys
from pathlib import Path

from mlflow_export.system.telemetry import OPT_OUTS

STORE = Path("demo-store").absolute()
URI = f"sqlite:///{STORE / 'mlflow.db'}"
EXPORTS = {
    "resnet18": "onnx,openvino,android",
    "digits": "onnx,openvino,android",
    "churn": "onnx",
}


def main():
    STORE.mkdir(exist_ok=True)
    variables = os.environ | OPT_OUTS | {"MLFLOW_TRACKING_URI": URI, "MLFLOW_REGISTRY_URI": URI}
    print("Logging pretrained ResNet-18, a Keras model and a scikit-learn pipeline ...", flush=True)
    with (log := STORE / "logging.log").open("w") as output:
        logging = subprocess.run(
            [sys.executable, Path(__file__).with_name("models.py")],
            env=variables,
            cwd=STORE,
            stdout=output,
            stderr=output,
        )
    if logging.returncode:
        sys.exit(f"{log.read_text()[-2000:]}\nThe models could not be logged; see {log}.")
    statuses = []
    for name, targets in EXPORTS.items():
        arguments = ["convert", f"models:/{name}@champion", "--to", targets]
        arguments += ["--output-dir", os.path.relpath(STORE / "exports" / name)]
        print("\n$ mlflow-export", *arguments, flush=True)
        command = [sys.executable, "-m", "mlflow_export", *arguments]
        statuses.append(subprocess.run(command, env=variables).returncode)
    print(
        "\nTo see the runs, the linked exports and each run's report.html, start MLflow's UI:\n"
        f"  {Path(sys.executable).with_name('mlflow')} ui --backend-store-uri {URI}\n"
        "and open http://127.0.0.1:5000 (the experiment 'demo', or the model registry)."
    )
    sys.exit(max(statuses))


if __name__ == "__main__":
    main()
