"""Stand-ins for what depends on the whole batch, such as the number of rows."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field

import pandas as pd

from mlflow_export.tracing.blockers import OtherRows
from mlflow_export.tracing.following.state import (
    AnyRow,
    current,
    decide,
)
from mlflow_export.tracing.following.values import Rows, Unknown, blocked
from mlflow_export.tracing.symbols.expressions import (
    TRUE,
    Expr,
)


@dataclass(eq=False, repr=False)
class BatchValue(Unknown):
    """It depends on the whole batch, but some rules know a use of it that does not."""

    rows: Rows = field(default_factory=Rows)


@dataclass(eq=False, repr=False)
class Count(BatchValue):
    """The number of rows, or of the cells that are true where `holds` has several conditions."""

    holds: Expr = TRUE
    stands_for = int

    def __bool__(self) -> bool:
        return bool(current().call(operator.gt, self, 0))


class Position(BatchValue):
    """The number or the label of the row that a loop is at."""


class Index(BatchValue):
    """The labels of the rows."""

    stands_for = pd.Index


@dataclass(eq=False, repr=False)
class Somewhere(BatchValue):
    """Whether `holds` is true in any row; or with `negated`, in none."""

    holds: Expr = TRUE
    negated: bool = False

    def __bool__(self) -> bool:
        if self.holds.blockers:
            return decide(self.holds.blockers)
        return decide(AnyRow(self.holds, min(self.blockers))) != self.negated


def row_count(rows: Rows) -> Count:
    advice = "Use it only as a size, as in np.zeros(len(X))."
    return Count(blocked(OtherRows("The number of rows", advice)), rows, rows.mask)


def row_index(rows: Rows) -> Index:
    return Index(blocked(OtherRows("The index", "Pass what it holds as a column.")), rows)


def row_position(rows: Rows) -> Position:
    return Position(blocked(OtherRows("A row's position", "Use only the row's own values.")), rows)
