from __future__ import annotations

from pydantic import Field

from mlflow_export.targets.contract import EmbedOptions
from mlflow_export.targets.precision import Precision


class Options(EmbedOptions):
    opset: int | None = Field(None, ge=13, le=30)
    precision: Precision = "fp32"
