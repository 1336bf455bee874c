"""Models with a team's own Python in them, written as a team would and not to suit a converter."""

from benchmarks.zoo.custom import (  # noqa: F401 - each registers its members
    columns,
    estimators,
    functions,
    inner_models,
    libraries,
    pyfuncs,
    text_and_dates,
)
from benchmarks.zoo.custom.members import MODELS

__all__ = ["MODELS"]
