"""The networks that the kernels are measured on. Each is exported once, to a temporary folder.

Only ResNet-18 is pretrained. The others have seeded weights and settled batch-norm statistics,
since speed does not depend on what a network has learnt.
"""

from __future__ import annotations

import getpass
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

TUNED = ("resnet18", "mobilenet_v2", "keras_mobilenet_v2_050", "minilm", "unet")
"""The schedules were profiled on these. torch_models.py has more, as a check."""
CALIBRATION_SEEDS = range(1, 5)
"""Every int8 quantizer calibrates on these rows. Answers are compared on the row of seed 0."""
CACHE = Path(tempfile.gettempdir()) / f"mlflow-export-kernels-{getpass.getuser()}"


def model_path(name: str) -> Path:
    """Return a network's ONNX file, given its name or that file."""
    if name.endswith(".onnx"):
        return Path(name)
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        run_module("keras_models" if name.startswith("keras") else "torch_models", name, path)
    return path


def peer_path(source: Path, form: str) -> Path:
    """Return a network in one of the int8 forms of peer_models.py."""
    stem = source.stem
    if source.parent != CACHE:
        stem += f"-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}"
    path = CACHE / f"{stem}.{form}"
    if not path.exists():
        run_module("peer_models", form, source, path)
    return path


def run_module(module: str, *arguments: str | Path) -> None:
    """Frameworks stay out of the process that measures."""
    CACHE.mkdir(mode=0o700, exist_ok=True)
    command = [sys.executable, "-m", f"benchmarks.kernels.{module}", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)


def is_encoder(path: Path) -> bool:
    return not any(node.op_type == "Conv" for node in onnx.load(path).graph.node)


def random_image(random: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def inputs_for(path: Path, seed: int = 0) -> dict[str, np.ndarray]:
    """Return seeded inputs for one row."""
    random, feeds = np.random.default_rng(seed), {}
    for value in onnx.load(path).graph.input:
        shape = [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            feeds[value.name] = random_image(random, shape)
        elif "mask" in value.name:
            feeds[value.name] = np.broadcast_to(np.arange(shape[-1]) < 100, shape).astype(np.int64)
        else:
            feeds[value.name] = random.integers(0, 1000, shape)
    return feeds


def calibration_rows(path: Path) -> list[dict[str, np.ndarray]]:
    return [inputs_for(path, seed) for seed in CALIBRATION_SEEDS]
