"""What "verified" means, and the options that change it."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, field_validator

from mlflow_export.errors import suggest
from mlflow_export.records.manifest import Precision, Tolerance
from mlflow_export.records.options import CommaList, Scope

EDGE_KINDS = {
    "zeros": "all values are zero",
    "constant": "all values are the same",
    "single_zero": "some values are zero",
    "negative": "values below zero",
    "tiny": "values near zero",
    "large": "values far larger than usual",
    "nan": "missing values",
    "infinity": "infinite values",
    "ties": "repeated values or ids",
    "padding": "padded or masked sequences",
    "large_integer": "whole numbers up to and past 2^24 and 2^31",
    "boundary": "values on and beside what the graph divides by, compares or rounds",
    "strings": "empty, missing and unseen strings",
    "dates": "ends of months, years and days, leap days, far and missing dates",
    "sizes": "other sizes of a dynamic axis",
}

Rule = Literal["each_value", "whole", "held_out", "replay"]
"""How answers are compared.

each_value: every value against the source's; for fp32 and fp16.
whole: each output's overall error on all rows; for a source that itself computes in 8 bits.
held_out: labels and overall error on the samples that did not calibrate it; for int8.
replay: against the export's own earlier answers; for int8 when it is verified again.
"""

DEFAULT_TOLERANCES: dict[Precision, Tolerance] = {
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
    skip: CommaList[str] = ()
    """The kinds of edge row that never occur, and that the promise then leaves out."""

    @field_validator("skip")
    @classmethod
    def _as_set(cls, kinds: tuple[str, ...]) -> tuple[str, ...]:
        """Neither order nor repeats make a different export."""
        for kind in kinds:
            if kind not in EDGE_KINDS:
                raise ValueError(f"there is no kind of row '{kind}'. {suggest(kind, EDGE_KINDS)}")
        return tuple(sorted(set(kinds)))

    def tolerance(self, precision: Precision) -> Tolerance:
        default = DEFAULT_TOLERANCES[precision]
        fields = set(default.model_dump(exclude_none=True))
        return default.model_copy(update=self.model_dump(include=fields, exclude_none=True))


def rule_for(precision: Precision, quantized_source: bool, on_golden: bool = False) -> Rule:
    if quantized_source:
        return "whole"
    if precision == "int8":
        return "replay" if on_golden else "held_out"
    return "each_value"
