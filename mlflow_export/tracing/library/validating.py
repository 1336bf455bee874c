"""Questions that code asks of a whole batch before it raises, such as which values a column has.

Each comes down to whether a condition holds in any row.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import OtherRows
from mlflow_export.tracing.following.batch_values import BatchValue, Somewhere
from mlflow_export.tracing.following.rules import attribute, function, method
from mlflow_export.tracing.following.values import (
    Array,
    RowList,
    Series,
    Unknown,
    blocked,
    traced_in,
)
from mlflow_export.tracing.library import batch, objects
from mlflow_export.tracing.library.broadcasting import column_of
from mlflow_export.tracing.library.indexing import narrowed
from mlflow_export.tracing.library.reductions import ByColumn
from mlflow_export.tracing.symbols.expressions import FALSE, Expr, any_of


@dataclass(eq=False, repr=False)
class Distinct(BatchValue):
    """The values that `expr` has in the rows where `among` holds."""

    expr: Expr = FALSE
    among: Expr = FALSE
    is_set: bool = False

    def __bool__(self) -> bool:
        return bool(batch.somewhere(self.among)) if self.is_set else super().__bool__()

    def within(self, values: Any) -> Expr:
        keys = list(values) if not traced_in(values) else [None]
        if any(map(objects.is_absent, keys)):  # a set finds NaN only if it is the same object
            raise OtherRows("This comparison of sets", "Use X[column].isin(known).all().")
        return objects.is_among(self.expr, keys)

    def compared(self, real: Callable[..., Any], other: Any) -> Any:
        if not self.is_set or not isinstance(other, set | frozenset):
            return NotImplemented
        rule = {operator.le: _is_subset, operator.sub: _without, operator.and_: _shared}.get(real)
        return NotImplemented if rule is None else rule(self, other)


@method("unique", Series)
@function(pd.unique, np.unique)
def _unique(values: Any, **settings: Any) -> Distinct:
    error = OtherRows("unique")
    is_vector = isinstance(values, Array) and values.axis == 0 and values.exprs.ndim == 1
    if settings or not (is_vector or isinstance(values, Series | RowList)):
        raise error
    return Distinct(blocked(error), expr=column_of(values).expr, among=values.rows.mask)


@function(set, frozenset)
def _set(values: Any) -> Any:
    if isinstance(values, Series | RowList) or (isinstance(values, Array) and values.axis == 0):
        values = _unique(values)
    return replace(values, is_set=True) if isinstance(values, Distinct) else NotImplemented


@method("difference", Distinct)
@function(np.setdiff1d)
def _without(own: Any, known: Any) -> Distinct:
    own = own if isinstance(own, Distinct) else _unique(own)
    return replace(own, among=own.among & ~own.within(known))


@method("intersection", Distinct)
def _shared(own: Distinct, known: Any) -> Distinct:
    return replace(own, among=own.among & own.within(known))


@method("issubset", Distinct)
def _is_subset(own: Distinct, known: Any) -> Somewhere:
    return batch.somewhere(_without(own, known).among, negated=True)


method("issuperset", set, frozenset)(lambda known, values: _is_subset(_set(values), known))
method("__contains__", Distinct)(lambda own, item: batch.somewhere(_shared(own, [item]).among))
method("__len__", Distinct)(lambda own: batch.count_of(own.among))
attribute("size", Distinct)(lambda own: batch.count_of(own.among))


@method("dropna", Series)
def _dropna(series: Series) -> Series:
    return replace(narrowed(series, ~objects.missing(series.cell.expr)), owner=None)


@dataclass(eq=False, repr=False)
class SomeColumns(BatchValue):
    """The labels of the columns in which a condition holds for any row."""

    conditions: Sequence[tuple[Any, Expr]] = ()
    is_list: bool = False

    @property
    def holds(self) -> Expr:
        return any_of(condition for _, condition in self.conditions)

    def __bool__(self) -> bool:
        return bool(batch.somewhere(self.holds)) if self.is_list else super().__bool__()

    def __iter__(self) -> Iterator[Any]:
        return (label for label, holds in self.conditions if batch.somewhere(holds))


@method("__getitem__", pd.Index)
def _marked(labels: pd.Index, marks: Any) -> Any:
    if not isinstance(marks, ByColumn):
        return NotImplemented
    questions = list(marks.values.values())
    if not all(isinstance(own, Somewhere) and not own.negated for own in questions):
        return Unknown(marks.blockers)
    conditions = [(label, own.holds) for label, own in zip(labels, questions, strict=True)]
    error = OtherRows("Which columns these are", "Choose them in fit(), and store them.")
    return SomeColumns(blocked(error), conditions=conditions)


method("tolist to_list __iter__", SomeColumns)(lambda own: replace(own, is_list=True))
method("__len__", SomeColumns)(lambda own: batch.count_of(own.holds))
attribute("size", SomeColumns)(lambda own: batch.count_of(own.holds))
attribute("empty", SomeColumns)(lambda own: batch.somewhere(own.holds, negated=True))
