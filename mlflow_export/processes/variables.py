"""The environment variables of a worker: the caller's, without its credentials."""

from __future__ import annotations

import os
import re
from pathlib import Path

from mlflow_export.system.telemetry import OPT_OUTS

_WITHHELD = re.compile(
    r"^(MLFLOW|DATABRICKS|AWS|AZURE|ARM|GOOGLE|GCS|PG)_?[A-Z]"
    r"|TOKEN($|_)|SECRET|PASSWORD|PASSWD|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|DATABASE_URL"
)
# MLflow's switches against loading pickles or running a model's code keep their meaning, and a
# model whose weights stay on the Hugging Face Hub needs the Hub's settings to load.
_KEPT = re.compile(r"^(MLFLOW_ALLOW_|HF_)")


def worker_environment(folder: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if _KEPT.match(name) or not _WITHHELD.search(name.upper())
    }
    defaults = {"TF_CPP_MIN_LOG_LEVEL": "1", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"}
    fixed = {
        "CUDA_VISIBLE_DEVICES": "",  # a GPU's reduced-precision matmul is no reference
        "MLFLOW_DISABLE_AGENT_HINT": "true",
        "PYTHONUTF8": "1",
        "TMPDIR": str(folder),  # what a killed converter leaves goes with the folder
    }
    return defaults | inherited | OPT_OUTS | fixed
