from __future__ import annotations

from mlflow_export.targets.contract import EmbedOptions
from mlflow_export.targets.precision import Precision


class Options(EmbedOptions):
    precision: Precision = "fp32"
