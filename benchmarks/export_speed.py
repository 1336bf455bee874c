"""Times a checked export of ResNet-18 to ONNX and OpenVINO beside an unchecked script.

python benchmarks/export_speed.py [ROUNDS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mlflow_export.system.telemetry import OPT_OUTS

HERE = Path(__file__).absolute().parent
MODEL = "models:/resnet18/1"
OURS = [sys.executable, "-m", "mlflow_export", "convert", MODEL, "--to", "onnx,openvino"]
COMMANDS = {
    "plain script": [sys.executable, HERE / "plain_export.py", MODEL],
    "checked export": [*OURS, "--force"],
    "repeat": OURS,
}


def log_resnet18():
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec
    from numpy import dtype, float32, random

    sys.path.insert(0, str(HERE.parent / "examples"))
    import resnet18

    mlflow.pytorch.log_model(
        resnet18.pretrained(),
        name="resnet18",
        signature=ModelSignature(Schema([TensorSpec(dtype(float32), (-1, 3, 224, 224))])),
        input_example=random.default_rng(0).standard_normal((2, 3, 224, 224), float32),
        registered_model_name="resnet18",
        pip_requirements=["torch"],
    )


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main(rounds):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(OPT_OUTS, MLFLOW_TRACKING_URI=f"sqlite:///{folder}/mlflow.db")
        log_resnet18()
        runs = [{name: seconds(c) for name, c in COMMANDS.items()} for _ in range(rounds)]
    medians = {name: statistics.median(run[name] for run in runs) for name in COMMANDS}
    for name, median in medians.items():
        print(f"{name:15} {median:5.1f} s  {median / medians['plain script']:.2f} of the script's")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
