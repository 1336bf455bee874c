"""The networks that the kernels are measured on. Each is exported once, to a temporary folder.

Only ResNet-18 is pretrained. The others have seeded weights and settled batch-norm statistics,
since speed does not depend on what a network has learnt.
"""

from __future__ import annotations

import getpass
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

TUNED = ("resnet18", "mobilenet_v2", "keras_mobilenet_v2_050", "minilm", "unet")
"""The schedules were profiled on these. torch_models.py has more, as a check."""
CACHE = Path(tempfile.gettempdir()) / f"mlflow-export-kernels-{getpass.getuser()}"


def model_path(name: str) -> Path:
    """Return a network's ONNX file. Frameworks stay out of the process that measures."""
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(mode=0o700, exist_ok=True)
        module = "keras_models" if name.startswith("keras") else "torch_models"
        command = [sys.executable, "-m", f"benchmarks.kernels.{module}", name, str(path)]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def inputs_for(path: Path) -> dict[str, np.ndarray]:
    """Return seeded inputs for one row."""
    random, feeds = np.random.default_rng(0), {}
    for value in onnx.load(path).graph.input:
        shape = [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            feeds[value.name] = random.standard_normal(shape, np.float32)
        elif "mask" in value.name:
            feeds[value.name] = np.broadcast_to(np.arange(shape[-1]) < 100, shape).astype(np.int64)
        else:
            feeds[value.name] = random.integers(0, 1000, shape)
    return feeds
