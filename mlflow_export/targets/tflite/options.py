from __future__ import annotations

from typing import Literal

from mlflow_export.targets.contract import TargetOptions


class Options(TargetOptions):
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
