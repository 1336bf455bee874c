"""What "verified" means, and the options that change it."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mlflow_export.errors import suggest
from mlflow_export.jobs.accuracy import AccuracyBar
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
    agreement: float | None = Field(None, ge=0, le=1)
    """0 waives it."""
    truth: str | None = Field(None, min_length=1)
    """The samples' column of true answers, or `folders` for images."""
    max_drop: float | None = None
    """The accuracy that fp16 or int8 may lose: 0.01 is one point."""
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

    @field_validator("max_drop", mode="before")
    @classmethod
    def _from_percent(cls, drop: Any) -> Any:
        if isinstance(drop, str) and drop.strip().endswith("%"):
            with contextlib.suppress(ValueError):
                return round(float(drop.strip()[:-1]) / 100, 12)
        return drop

    @field_validator("max_drop")
    @classmethod
    def _is_a_share(cls, drop: float | None) -> float | None:
        if drop is not None and not 0 <= drop < 1:
            raise ValueError("it is a share, from 0 to below 1. For one point, write 0.01 or 1%")
        return drop

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if self.truth is not None and self.max_drop is None:
            raise ValueError(
                "check.truth needs check.max_drop, the accuracy that may be lost, such as 0.01"
            )
        if self.truth is None and self.max_drop is not None:
            raise ValueError(
                "check.max_drop needs check.truth, the samples' column of true answers (`folders` "
                "for images)"
            )
        return self

    def accuracy_bar(self, precision: Precision, truth: Path | None) -> AccuracyBar | None:
        """`truth` is the recording's."""
        if self.max_drop is None or precision == "fp32":
            return None
        assert truth is not None
        return AccuracyBar(truth=truth, max_drop=self.max_drop, agreement=self.agreement or 0)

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
