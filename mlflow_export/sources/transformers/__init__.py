"""Models of MLflow's `transformers` flavor. Each task has its adapter."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.sources.contract import Adapter
from mlflow_export.system import dotted

# Else transformers 4 imports TensorFlow wherever that is installed, and fails beside Keras 3.
os.environ.setdefault("USE_TF", "0")

_ADAPTERS = {
    "image-classification": "images:ImageAdapter",
    "text-classification": "text_pipelines:ClassAdapter",
    "feature-extraction": "text_pipelines:FeatureAdapter",
    "token-classification": "text_pipelines:EntityAdapter",
    "question-answering": "text_pipelines:QuestionAdapter",
    "object-detection": "detection:DetectionAdapter",
}
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}


def open_pipeline(folder: Path, logged: Any, options: SourceOptions) -> Adapter:
    task = logged.flavors["transformers"]["task"]
    if (name := _ADAPTERS.get(_ALIASES.get(task, task))) is None:
        raise UnsupportedError(
            f"There is no route for the transformers task '{task}', only for "
            f"{', '.join(_ADAPTERS)}.\nTo export its network alone, log pipeline.model with "
            "mlflow.pytorch and a signature of tensors."
        )
    adapter: Adapter = dotted.load(f"{__name__}.{name}")(folder, logged, options)
    return adapter
