"""YOLO11n from a camera frame to boxes: the `tvm` library, and ONNX Runtime with NumPy around it.

python -m benchmarks.detection [--frame 720 1280] [--threads 1 2] [--folder DIR]

It needs ultralytics, for the architecture. The weights are random, with 80 classes, and with biases
under which about a hundred candidates pass the least score. The peer resizes with OpenCV.
"""

from __future__ import annotations

import argparse
import copy
import functools
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import mlflow
import numpy as np
import onnxruntime

from benchmarks.kernels.tables import print_header, print_row
from benchmarks.kernels.timing import medians
from mlflow_export.normalization.detection import overlaps
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.workers.record.detection.images import drawn_images

SIDE, SCORE, OVERLAP, CANDIDATES = 640, 0.25, 0.7, 100
ROUNDS = 30  # a turn has time for only a call or two


def letterboxed(frame: np.ndarray) -> tuple[np.ndarray, float, tuple[int, int]]:
    gain = SIDE / max(frame.shape[:2])
    rows, columns = (round(side * gain) for side in frame.shape[:2])
    top, left = (SIDE - rows) // 2, (SIDE - columns) // 2
    boxed = np.full((SIDE, SIDE, 3), 114, np.uint8)
    boxed[top : top + rows, left : left + columns] = cv2.resize(frame, (columns, rows))
    return (
        np.multiply(boxed.transpose(2, 0, 1), np.float32(1 / 255), order="C")[None],
        gain,
        (left, top),
    )


def by_numpy(session: onnxruntime.InferenceSession, frame: np.ndarray) -> np.ndarray:
    tensor, gain, corner = letterboxed(frame)
    answer = session.run(None, {"input": tensor})[0][0]
    answer = answer[:, answer[4:].max(axis=0) > SCORE].T
    answer = answer[np.argsort(-answer[:, 4:].max(axis=1))]
    centres, halves, labels = answer[:, :2], answer[:, 2:4] / 2, answer[:, 4:].argmax(axis=1)
    boxes = np.hstack([centres - halves, centres + halves])
    suppresses = np.triu((overlaps(boxes, boxes) > OVERLAP) & (labels[:, None] == labels), 1)
    alive = np.ones(len(boxes), bool)
    for row in np.flatnonzero(suppresses.any(axis=1)):
        alive &= ~(suppresses[row] & alive[row])
    return ((boxes[alive] - corner * 2) / gain).clip(0, frame.shape[1::-1] * 2)


def write_models(folder: Path, frame: np.ndarray) -> None:
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
    import torch
    from ultralytics import settings
    from ultralytics.nn.tasks import DetectionModel

    import mlflow_export

    settings.update(sync=False)
    torch.manual_seed(0)
    model = DetectionModel("yolo11n.yaml", verbose=False).requires_grad_(False)
    tensor = torch.tensor(letterboxed(frame)[0])
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model.train()(tensor)
    least = model.eval()(tensor)[0][0, 4:].amax(0).topk(CANDIDATES + 1).values[-2:].mean()
    for branch in model.model[-1].cv3:
        branch[-1].bias += torch.tensor(SCORE).logit() - least.logit()
    torch.save({"model": model, "train_args": {"imgsz": SIDE}}, folder / "yolo.pt")
    fused = copy.deepcopy(model).fuse(verbose=False)
    fused.model[-1].export = True
    torch.onnx.export(fused, tensor, folder / "raw.onnx", input_names=["input"], dynamo=False)
    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("yolo", str(folder / "runs")))
    shapes = {"input": (1, *frame.shape)}
    mlflow_export.export(
        folder / "yolo.pt",
        "tvm",
        options={"tvm.embed": "preprocess,postprocess", "tvm.shapes": shapes},
        output_dir=folder,
    ).raise_for_status()


def runtimes(folder: Path, frame: np.ndarray, threads: int) -> dict[str, Callable]:
    ours = TvmRunner(folder / "tvm", json.loads((folder / "tvm/export.json").read_text()), threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "raw.onnx", options)
    cv2.setNumThreads(1)  # its pool would compete with ONNX Runtime's spinning threads
    return {
        "ours": functools.partial(ours.run, {"input": frame[None]}),
        "ONNX Runtime and NumPy": functools.partial(by_numpy, session, frame),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frame", type=int, nargs=2, default=[720, 1280])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--folder", type=Path, help="keeps the models for the next run")
    arguments = parser.parse_args()
    (frame,) = next(drawn_images([tuple(arguments.frame)], 3))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (arguments.folder or Path(scratch)).absolute()).mkdir(exist_ok=True)
        if not (folder / "tvm").exists():
            write_models(folder, frame)
        print_header(
            ["threads", "ours, ms", "ONNX Runtime and NumPy, ms", "ratio", "boxes", "apart, px"]
        )
        for threads in arguments.threads:
            calls = runtimes(folder, frame, threads)
            got, want = (call() for call in calls.values())
            boxes = got["boxes"][0, : got["count"][0]]
            apart = np.abs(boxes[:, None] - want).max(axis=2).min(axis=1).max()
            ours, theirs = medians(calls, ROUNDS).values()
            figures = (f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")
            print_row([str(threads), *figures, f"{len(boxes)} of {len(want)}", f"{apart:.2g}"])


if __name__ == "__main__":
    main()
