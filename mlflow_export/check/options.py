"""What "verified" means, and the options that change it."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from mlflow_export.manifest import Tolerance
from mlflow_export.scopes import Scope

DEFAULT_TOLERANCES = {
    "fp32": Tolerance(rtol=1e-3, atol=1e-4),
    "fp16": Tolerance(rtol=1e-2, atol=1e-2),
}


class CheckOptions(Scope):
    rtol: float | None = Field(None, ge=0)
    atol: float | None = Field(None, ge=0)
    agreement: float | None = Field(None, gt=0, le=1)
    golden: Literal["generated", "samples"] = "generated"
    """`samples` lets rows of the user's samples, which may be private, into `golden/`."""

    def tolerance(self, precision: str) -> Tolerance:
        chosen = self.model_dump(include={"rtol", "atol", "agreement"}, exclude_none=True)
        return DEFAULT_TOLERANCES[precision].model_copy(update=chosen)
