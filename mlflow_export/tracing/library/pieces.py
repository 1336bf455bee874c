"""The pieces that `split` and its like cut a string into."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows, here
from mlflow_export.tracing.following.rules import ANY_NAME, attribute, method
from mlflow_export.tracing.following.state import assuming, current, fail
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    Dummies,
    Frame,
    Scalar,
    Series,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import applying, matching, objects
from mlflow_export.tracing.library.phrases import as_string
from mlflow_export.tracing.library.strings import Strings, on_value
from mlflow_export.tracing.library.texts import PYTHON, do
from mlflow_export.tracing.symbols.expressions import INT, OBJECT, Expr


@dataclass(eq=False, repr=False)
class Split(Accessor):
    separator: str | None
    most: int
    from_right: bool = False

    def real(self, text: str) -> list[str]:
        return (text.rsplit if self.from_right else text.split)(self.separator, self.most)

    def step(self, text: Expr, op: str, **settings: Any) -> Expr:
        most = self.most
        if self.from_right and most >= 0:
            if not -most <= settings.get("index", 0) < 0:
                raise Blocked("rsplit is asked for more than its last pieces", "Use split.")
            most = -1
        engine = PYTHON if isinstance(self.subject, Scalar) else None
        return do(text, op, separator=self.separator, most=most, engine=engine, **settings)


class Pieces(Split):
    """The list of one row."""

    stands_for = list


class Lists(Split):
    """A column of such lists."""


class ListItems(Split):
    """The `str` of that column."""


class Expanded(Split):
    """A frame with as many columns as the batch's longest list has pieces."""


def _checked(split: Split) -> Any:
    if traced_in([split.separator, split.most]):
        raise Blocked("A string is split at a value of the row")
    if split.from_right and len(split.separator or "") > 1:
        raise Blocked("rsplit is given several characters", "Use split.")
    return split


def _split_column(
    from_right: bool, strings: Strings, pat: Any = None, n: int = -1, expand: bool = False,
    regex: bool | None = None,
) -> Any:  # fmt: skip
    is_pattern = regex or (regex is None and not from_right and len(pat or "") > 1)
    if is_pattern and not (pat := matching.literal(pat)):
        raise Blocked("A string is split at a pattern", "Split it at a plain text.")
    kind = Expanded if expand else Lists
    split = _checked(kind(strings.subject, pat, n if n and n > 0 else -1, from_right))
    if expand and split.most > 0:
        cells = tuple(_expanded(split, index).cell for index in range(n + 1))
        return Frame(tuple(range(n + 1)), cells, strings.subject.rows)
    return split


def _split_value(from_right: bool, value: Scalar, sep: Any = None, maxsplit: int = -1) -> Any:
    text = as_string(value, AttributeError("the value has no attribute 'split'"))
    return _checked(Pieces(text, sep, maxsplit, from_right))


for _name in ("split", "rsplit"):
    method(_name, Strings)(functools.partial(_split_column, _name == "rsplit"))
    method(_name, Scalar)(functools.partial(_split_value, _name == "rsplit"))


def _of_lists(split: Split, real: Callable[[str], Any], of_text: Callable[[Expr], Any]) -> Expr:
    def known(item: Any) -> Any:
        return real(item) if isinstance(item, str) else item if objects.is_absent(item) else np.nan

    def other(leaf: Expr) -> Any:
        return of_text(leaf) if leaf.dtype == OBJECT else np.nan

    return objects.each(split.subject.cell.expr, known, other)


def _piece(split: Split, index: Any, beyond: Any = np.nan) -> Expr:
    if not isinstance(index, int | np.integer):
        raise Blocked("A list of pieces is sliced", "Take one piece at a time.")

    def real(text: str) -> Any:
        own = split.real(text)
        return own[index] if -len(own) <= index < len(own) else beyond

    def of_text(text: Expr) -> Expr:
        found = split.step(text, "piece", index=int(index))
        if index in (0, -1) and split.separator is not None:
            return objects.present(found)
        return objects.present(found).replace(objects.missing(found), beyond)

    return _of_lists(split, real, of_text)


def _count(split: Split) -> Expr:
    return _of_lists(split, lambda t: len(split.real(t)), lambda t: split.step(t, "pieces"))


@method("__getitem__", Pieces)
def _own_piece(pieces: Pieces, index: Any) -> Any:
    found = _piece(pieces, index)
    fail(objects.missing(found), IndexError("list index out of range"))
    return scalar(Cell(objects.present(found), OBJECT))


@method("__len__", Pieces)
def _length(pieces: Pieces) -> Any:
    return scalar(objects.by_python(_count(pieces)))


method("__bool__", Pieces)(lambda pieces: bool(_length(pieces) > 0))


@method("__unpack__", Pieces)
def _unpacked(pieces: Pieces, count: int) -> list[Any]:
    fail(~objects.is_among(_count(pieces), [count]), ValueError("wrong number of values to unpack"))
    return [_own_piece(pieces, index) for index in range(count)]


@method("__join__", Pieces)
def _join(pieces: Pieces, new: str) -> Any:
    if pieces.most >= 0:
        raise Blocked("Only some pieces are joined", "Use str.replace.")

    def of_text(text: Expr) -> Expr:
        if pieces.separator is not None:
            return do(text, "replace", old=pieces.separator, new=new)
        return matching.replaced(do(text, "strip", engine=PYTHON), PYTHON, r"\s+", 0, new)

    return on_value(pieces.subject, lambda item: new.join(pieces.real(item)), of_text)


@method("__iter__", Pieces)
def _iterate(pieces: Pieces) -> Any:
    advice = "Take one piece, count them, or test `word in text.split()` for each of your words."
    raise Blocked("A loop goes through the pieces of a string", advice)


def _has_piece(text: Expr, separator: str | None, word: str) -> Any:
    if word.split(separator) != [word]:
        return False
    if separator is None:
        return matching.matches("search", text, PYTHON, rf"(^|\s){re.escape(word)}(\s|\Z)", 0)
    if any(separator[:size] == separator[-size:] for size in range(1, len(separator))):
        raise Blocked("A separator can overlap with itself", "Split at one character.")
    closed = do(do(text, "prepend", text=separator), "append", text=separator)
    return do(closed, "contains", text=separator + word + separator)


@method("__contains__", Pieces)
def _contains(pieces: Pieces, word: Any) -> Any:
    if not isinstance(word, str) or pieces.most >= 0:
        raise Blocked("A value is looked for among pieces", "Look for a constant among all.")
    return on_value(
        pieces.subject,
        lambda item: word in pieces.real(item),
        lambda text: _has_piece(text, pieces.separator, word),
    )


attribute("str", Lists)(lambda lists: ListItems(**vars(lists)))
method("get __getitem__", ListItems)(lambda s, i: s.subject.holding(Cell(_piece(s, i), OBJECT)))
method("len", ListItems)(lambda items: items.subject.holding(objects.inferred(_count(items))))


@method("apply map", Lists)
def _apply(lists: Lists, func: Any) -> Any:
    def run(value: Any) -> Any:
        call, split = current().call, "rsplit" if lists.from_right else "split"
        if not call(isinstance, value, str):
            return call(func, value if call(pd.isna, value) else np.nan)
        return call(func, call(call(getattr, value, split), lists.separator, lists.most))

    return applying.on_values(lists.subject, func, run)


@method("__getitem__", Expanded)
def _expanded(split: Split, index: Any) -> Series:
    if split.from_right or not isinstance(index, int) or index < 0:
        raise OtherRows("Which columns split makes", "Use .str.split(...).str[0].")
    series: Series = split.subject
    is_text = isinstance(series.cell.dtype, pd.StringDtype)
    expr = _piece(split, index, series.cell.dtype.na_value if is_text else None)
    return Series(Cell(expr, series.cell.dtype if is_text else OBJECT), index, series.rows)


@attribute(ANY_NAME, Expanded)
def _of_expanded(split: Expanded, name: str) -> Any:
    raise OtherRows("Which columns split makes", "Pass n=, or take one as in [0].")


@method("__unpack__", Expanded)
def _columns(split: Expanded, count: int) -> list[Series]:
    with assuming(split.subject.rows.mask):
        has_more = objects.numeric(_count(split)) > count
        fail(has_more, ValueError("Columns must be same length as key"))
    return [_expanded(split, index) for index in range(count)]


def _partitioned(subject: Any, separator: str) -> list[Expr]:
    split = Split(subject, separator, 1)

    def of_text(text: Expr) -> Expr:
        return do(text, "contains", text=separator).cast(INT).look_up(["", separator], OBJECT)

    middle = _of_lists(split, lambda text: text.partition(separator)[1], of_text)
    return [_piece(split, 0), middle, _piece(split, 1, beyond="")]


@method("partition", Strings)
def _partition_column(strings: Strings, sep: str = " ") -> Frame:
    series: Series = strings.subject
    dtype = series.cell.dtype if isinstance(series.cell.dtype, pd.StringDtype) else OBJECT
    cells = (Cell(expr, dtype) for expr in _partitioned(series, sep))
    return Frame((0, 1, 2), tuple(cells), series.rows)


@method("partition", Scalar)
def _partition(value: Scalar, sep: str) -> tuple[Any, ...]:
    text = as_string(value, AttributeError("the value has no attribute 'partition'"))
    return tuple(scalar(Cell(expr, OBJECT)) for expr in _partitioned(text, sep))


@method("get_dummies", Strings)
def _get_dummies(strings: Strings, sep: str = "|", dtype: Any = INT) -> Frame:
    error = OtherRows("Which columns str.get_dummies makes")
    advice = "Store the columns in fit(), and call reindex(columns=..., fill_value=0)."
    source = replace(strings.subject.cell, dtype=Split(strings.subject, sep, -1))
    dummies = Dummies(None, source, np.dtype(dtype), here(error.what, advice))
    return Frame((), (), strings.subject.rows, (dummies,))


def has_tag(split: Split, tag: Any) -> Expr:
    """For the columns of `str.get_dummies`."""
    if tag == "":  # pandas has a column for it only with some types of column
        raise Blocked("str.get_dummies is asked for the empty text", "Leave that column out.")
    return objects.test(
        split.subject.cell.expr,
        lambda item: not objects.is_absent(item) and tag in split.real(str(item)),
        lambda text: isinstance(tag, str) and _has_piece(text, split.separator, tag),
    )
