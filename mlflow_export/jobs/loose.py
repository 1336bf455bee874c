"""What the caller and the worker that lays a loose model file out exchange."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from mlflow_export.jobs.record import SourceJob

Format = Literal[
    "pickle", "skops", "keras", "h5",
    "xgboost_json", "xgboost_ubj", "lightgbm", "cbm", "catboost_json",
    "torch", "torch_pickle", "ultralytics", "safetensors", "torchscript", "pt2",
]  # fmt: skip
OF_TORCH: tuple[Format, ...] = (
    "torch", "torch_pickle", "ultralytics", "safetensors", "torchscript", "pt2",
)  # fmt: skip
FLAVORS: dict[Format, str] = {
    "pickle": "sklearn",  # until it is opened
    "skops": "sklearn",
    "xgboost_json": "xgboost",
    "xgboost_ubj": "xgboost",
    "lightgbm": "lightgbm",
    "cbm": "catboost",
    "catboost_json": "catboost",
    "keras": "tensorflow",
    "h5": "tensorflow",
    **dict.fromkeys(OF_TORCH, "pytorch"),
}
PICKLED = ("pickle", "skops")

CODE_FOLDER = "code"
WARNING_KEY = "mlflow_export_warning"
"""In a source's metadata: what its file held beside the model."""


class LooseJob(SourceJob):
    """Asks for `file` to be opened and made an MLflow model in `model`.

    That folder has the requirements and the user's code already.
    """

    file: Path
    shown: str
    """How messages name the file."""
    format: Format
    scripts: tuple[Path, ...] = ()
    """The user's Python files, in which to look for what a training script defined."""
