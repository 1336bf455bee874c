"""Logarithms to the bases 2 and 10.

torch's exporters divide a natural logarithm, which can fall short of a whole number at an exact
power. `floor(log2(8192))` is then 12, and picks another bucket.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mlflow_export.sources.torch.formulas.terms import DOUBLE, FLOAT, INT64, Term, where


def _logarithm(base: float, x: Term) -> Term:
    """The nearest power comes from a table, so that only the logarithm of the rest is rounded."""
    wide = x if x.dtype == DOUBLE else x.cast(FLOAT)
    most = int(math.log(2.0**125, base))  # OpenVINO holds a float64 table in float32
    rough = (wide.apply("Log") / math.log(base)).apply("Round")
    whole = where(abs(rough) <= most, rough, 0)
    powers = wide.constant(base ** np.arange(-most, most + 1))
    rest = wide / powers.apply("Gather", (whole + most).cast(INT64), axis=0)
    return (whole + rest.apply("Log") / math.log(base)).cast(x.dtype if x.is_float else FLOAT)


FORMULAS: dict[str, Callable[..., Any]] = {
    "log2": functools.partial(_logarithm, 2.0),
    "log10": functools.partial(_logarithm, 10.0),
}
