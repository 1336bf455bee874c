"""What "verified" means, and the options that change it."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from mlflow_export.records.manifest import Tolerance
from mlflow_export.records.options import Scope

DEFAULT_TOLERANCES = {
    "fp32": Tolerance(rtol=1e-3, atol=1e-4),
    "fp16": Tolerance(rtol=1e-2, atol=1e-2),
    "int8": Tolerance(rtol=5e-2, atol=0, agreement=0.99),
}


class CheckOptions(Scope):
    rtol: float | None = Field(None, ge=0)
    atol: float | None = Field(None, ge=0)
    agreement: float | None = Field(None, gt=0, le=1)
    golden: Literal["generated", "samples"] = "generated"
    """`samples` lets rows of the user's samples, which may be private, into `golden/`."""

    def tolerance(self, precision: str) -> Tolerance:
        """Only int8's has an `agreement`, by which the check knows which rule to apply."""
        default = DEFAULT_TOLERANCES[precision]
        fields = set(default.model_dump(exclude_none=True))
        return default.model_copy(update=self.model_dump(include=fields, exclude_none=True))
