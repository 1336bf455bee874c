"""Size, latency and label agreement of fp16 and int8 exports, as ratios to fp32.

    python -m benchmarks.precision [--models digits,resnet18] [--images DIR]

ResNet-18 is calibrated and judged on the images in DIR, or else on crops of the photographs that
come with scikit-learn. Agreement is the check's own figure, on the held-out half for int8.
`int8` has the default bar of 99 %; `all_int8` has none, so that no layer stays in float.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import mlflow
import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images
from torch import nn

import mlflow_export
from examples import resnet18
from mlflow_export.runtime.onnx_runner import OnnxRunner
from mlflow_export.runtime.openvino_runner import OpenVinoRunner

RUNNERS = {"onnx": OnnxRunner, "openvino": OpenVinoRunner}
VARIANTS = (
    ({"precision": "fp32"}, {}),
    ({"precision": "fp16"}, {}),
    ({"precision": "int8"}, {}),
    ({"precision": "int8", "variant": "all_int8"}, {"agreement": 0}),
)


def digits(_):
    """A small convolutional network, and the digits that it was not trained on."""
    rows, classes = load_digits(return_X_y=True)
    rows = torch.from_numpy(rows).float().reshape(-1, 1, 8, 8) / 16
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for batch in torch.randint(900, (200, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(rows[batch]), torch.tensor(classes)[batch]).backward()
        optimizer.step()
    arguments = {"samples": rows[900:].numpy(), "labels": [str(digit) for digit in range(10)]}
    return model.eval(), rows[:2].numpy(), arguments


def pretrained_resnet18(images):
    arguments = {
        "samples": images or crops(200),
        "normalization": resnet18.NORMALIZATION,
        "labels": [str(index) for index in range(1000)],
    }
    return resnet18.pretrained(), np.zeros((2, 3, 224, 224), np.float32), arguments


def crops(count):
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    found = []
    for number in range(count):
        photograph, side = photographs[number % 2], rng.integers(224, 427)
        top, left = (rng.integers(size - side) for size in photograph.shape[:2])
        crop = Image.fromarray(photograph[top : top + side, left : left + side])
        found.append(np.asarray(crop.resize((224, 224))))
    return np.stack(found)


def latencies(folders, target, row):
    """Median CPU seconds for one row on one thread. The exports take turns, to share any noise."""
    runners = {
        label: RUNNERS[target](folder, json.loads((folder / "export.json").read_text()), 1)
        for label, folder in folders.items()
    }
    times = {label: [] for label in runners}
    for _ in range(30):
        for label, runner in runners.items():
            for _ in range(2):  # the second call finds the caches warm
                started = time.process_time()
                runner.run({runner.input_names[0]: row})
                ended = time.process_time()
            times[label].append(ended - started)
    return {label: statistics.median(seconds) for label, seconds in times.items()}


def size(folder):
    return sum(path.stat().st_size for path in folder.glob("model.*"))


def measure(name, model, example, arguments, work):
    uri = mlflow.pytorch.log_model(
        model, name=name, input_example=example, pip_requirements=[]
    ).model_uri
    entries = {target: [] for target in RUNNERS}
    for own, check in VARIANTS:
        options = dict.fromkeys(RUNNERS, own) | {"check": check}
        result = mlflow_export.export(uri, RUNNERS, options=options, output_dir=work, **arguments)
        for entry in result.exports:
            entries[entry.target].append(entry)
    for target, (_, *smaller) in entries.items():
        folders = {entry.label: work / entry.label for entry in entries[target] if entry.ok}
        seconds = latencies(folders, target, example[:1])
        for entry in smaller:
            cells = [name, f"`{entry.label}`", entry.status, "", "", "", "", ""]
            if entry.ok:
                details = json.loads((work / entry.label / "export.json").read_text())["details"]
                cells[3:6] = (
                    f"{size(work / entry.label) / size(work / target):.2f}",
                    f"{seconds[entry.label] / seconds[target]:.2f}",
                    str(len(details["kept_in_float"])),
                )
            for output in entry.check.outputs if entry.check else ():
                cells[6] = f"{output.max_abs_error:.2g}"
                if output.agreement is not None:
                    cells[7] = f"{output.agreement:.1%} of {entry.check.rows}"
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    models = {"digits": digits, "resnet18": pretrained_resnet18}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", default=",".join(models))
    parser.add_argument("--images", type=Path)
    options = parser.parse_args()
    print("| model | export | status | size | latency | in float | largest error | agreement |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
        mlflow.set_experiment(experiment_id=mlflow.create_experiment("precision", f"{folder}/runs"))
        for name in options.models.split(","):
            measure(name, *models[name](options.images), Path(folder, name))


if __name__ == "__main__":
    main()
