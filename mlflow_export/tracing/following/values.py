"""The stand-ins that followed code gets in place of its data.

They hold no methods of pandas or NumPy: `library/` registers those, and users' code reaches them
through `hooks.attribute`. Here are only the ways in which Python itself asks an object something.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, Blocker, OtherRows, here
from mlflow_export.tracing.following.state import (
    OutsideError,
    Succeeds,
    assume_index,
    block,
    current,
    decide,
    genuine,
)
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FLOAT,
    INT,
    OBJECT,
    TRUE,
    Expr,
    const,
    unknown,
)

PYTHON_TYPES: dict[Any, np.dtype] = {bool: BOOL, int: INT, float: FLOAT}
WHOLE = np.dtype(float, metadata={"whole": True})
"""A cell's type, told by `is`: floats that pandas has as integers in a batch without a gap."""
ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


@dataclass(frozen=True, eq=False)
class Cell:
    """One value of a row, with the type that the source has it in.

    That is a type of NumPy or pandas, or `bool`, `int` or `float` for Python's own. A nullable
    type's formula is a float, with NaN for NA. Strings and other objects are of `objects.py`.
    """

    expr: Expr
    dtype: Any


@dataclass(frozen=True)
class Rows:
    """Which of the batch's rows something has, and how pandas labels them."""

    mask: Expr = TRUE
    renumbered: bool = False
    """They count from 0, whatever the index of the caller's frame."""
    key: tuple[Any, Expr, Any] | None = None
    """The name, values and type of the column that labels them, as after `set_index`."""

    def shared_with(self, other: Rows, by_label: bool = False) -> Rows:
        if blockers := self.mask.blockers | other.mask.blockers:
            return Rows(unknown(blockers, BOOL))
        if by_label:
            self.require_same_key(other)
        if self.mask is not other.mask or (by_label and self != other and self.mask is not TRUE):
            raise Blocked(
                "Two different selections of rows are combined",
                "Compute on all rows, and choose among the results with np.where.",
            )
        if by_label and self.renumbered != other.renumbered:
            assume_index("from_zero")
        return self

    def require_same_key(self, other: Rows) -> None:
        if (self.key and self.key[1]) is not (other.key and other.key[1]):
            advice = "Take .to_numpy() of the one, or give it the other's index."
            raise OtherRows("Matching rows by an index that holds a column's values", advice)


NO_ROWS = Rows(renumbered=True)
"""This very object marks `pd.DataFrame()`, which takes the rows of its first column."""


class Traced:
    __array_ufunc__ = None
    __array_priority__ = 1000
    __pandas_priority__ = 10_000
    stands_for: ClassVar[type] = object

    def parts(self) -> Iterable[Expr]:
        return ()

    def blocked_by(self) -> frozenset[Blocker]:
        return frozenset().union(*(expr.blockers for expr in self.parts()))

    def clone(self) -> Self:
        return copy.copy(self)

    def become(self, other: Any) -> None:
        vars(self).update(vars(other))

    def __bool__(self) -> bool:
        return bool(current().call(bool, self))

    def __iter__(self) -> Iterator[Any]:
        return iter(current().call(tuple, self))

    def __hash__(self) -> int:
        return int(self._escapes("A value of the row is used as a key of a dict or a set", 0))

    def __index__(self) -> int:
        return int(self._escapes("A value of the row is used as a count or a position", 0))

    def __float__(self) -> float:
        return float(self._escapes("A value of the row is turned into a plain number", 1))

    def __len__(self) -> int:
        return int(self._escapes("The number of rows is used", 1))

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.array(self._escapes("The data is handed to code that cannot be followed", 1.0))

    def __repr__(self) -> str:
        return "..."

    def _escapes(self, what: str, instead: float) -> float:
        if blockers := self.blocked_by():
            current().blockers |= blockers
        else:
            block(what)
        return instead


def _operator(name: str, swapped: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    return lambda *operands: current().call(function, *operands[:: -1 if swapped else 1])


for _name in (*ARITHMETIC, *COMPARISONS, "neg", "pos", "abs", "invert", "getitem", "contains"):
    setattr(Traced, f"__{_name}__", _operator(_name))
for _name in ARITHMETIC:
    setattr(Traced, f"__r{_name}__", _operator(_name, swapped=True))


@dataclass(eq=False, repr=False)
class Scalar(Traced):
    """A value of one row, or a param."""

    cell: Cell

    def parts(self) -> Iterable[Expr]:
        return (self.cell.expr,)


@dataclass(eq=False, repr=False)
class Series(Traced):
    cell: Cell
    label: Any = None
    rows: Rows = Rows()
    owner: tuple[Frame, Any] | None = None
    """The frame and column that it was taken from; before pandas 3, it is a view of that."""
    stands_for = pd.Series

    def parts(self) -> Iterable[Expr]:
        return (self.cell.expr, self.rows.mask)

    def holding(self, cell: Cell) -> Series:
        return Series(cell, self.label, self.rows)


@dataclass(frozen=True, eq=False)
class Dummies:
    """The columns of `get_dummies`, of which a batch has one for each value that is in it."""

    prefix: str | None
    source: Cell
    dtype: Any
    blocker: Blocker

    def of_type(self, dtype: Any) -> Dummies:
        return replace(self, dtype=np.dtype(dtype))


@dataclass(eq=False, repr=False)
class Frame(Traced):
    labels: tuple[Any, ...]
    cells: tuple[Cell, ...]
    rows: Rows = Rows()
    dummies: tuple[Dummies, ...] = ()
    """More columns, which are followed only until the code says which of them it wants."""
    is_padded: bool = False
    """The code has begun to add those of them that a batch lacks."""
    stands_for = pd.DataFrame

    def parts(self) -> Iterable[Expr]:
        return (*(cell.expr for cell in self.cells), self.rows.mask)

    def holding(self, cells: Iterable[Cell]) -> Frame:
        return Frame(self.labels, tuple(cells), self.rows)

    def pairs(self) -> list[tuple[Any, Cell]]:
        return list(zip(self.labels, self.cells, strict=True))

    def with_pairs(self, pairs: Iterable[tuple[Any, Cell]]) -> Frame:
        labels, cells = tuple(zip(*pairs, strict=True)) or ((), ())
        return replace(self, labels=labels, cells=cells)


@dataclass(eq=False, repr=False)
class Row(Traced):
    """One row of a frame, which pandas gives as a Series."""

    frame: Frame
    stands_for = pd.Series

    def parts(self) -> Iterable[Expr]:
        return self.frame.parts()


@dataclass(eq=False, repr=False)
class Array(Traced):
    exprs: np.ndarray
    """Of the array's shape, but with one row. A view of the array is a view of this."""
    dtype: np.dtype
    axis: int | None = 0
    """The one that counts rows; None for an array that is one row's alone."""
    rows: Rows = Rows()
    is_sparse: bool = False
    stands_for = np.ndarray

    def parts(self) -> Iterable[Expr]:
        return (*self.exprs.flat, self.rows.mask)

    def clone(self) -> Self:
        return replace(self, exprs=self.exprs.copy())

    def become(self, other: Any) -> None:
        self.exprs[...] = other.exprs

    def reshaped(self, shape: tuple[int, ...]) -> Self:
        return replace(self, exprs=self.exprs.reshape(shape))

    def flat_cells(self) -> list[Cell]:
        return [Cell(expr, self.dtype) for expr in self.exprs.flat]


@dataclass(eq=False, repr=False)
class RowList(Traced):
    """A list with an item for each row."""

    item: Any
    rows: Rows = Rows()
    stands_for = list

    def parts(self) -> Iterable[Expr]:
        own = (expr for value in traced_in(self.item) for expr in value.parts())
        return (*own, self.rows.mask)


@dataclass(eq=False, repr=False)
class Accessor(Traced):
    """Such as `frame.loc` or `series.str`. Its subclasses are the keys of their methods."""

    subject: Any

    def parts(self) -> Iterable[Expr]:
        return tuple(self.subject.parts())


@dataclass(eq=False, repr=False)
class Unknown(Traced):
    """What cannot be followed. It refuses the code only if an answer turns out to be made of it."""

    blockers: frozenset[Blocker]

    def parts(self) -> Iterable[Expr]:
        return (unknown(self.blockers),)

    def __bool__(self) -> bool:
        return decide(self.blockers)

    def __iter__(self) -> Iterator[Any]:
        current().blockers |= self.blockers
        return iter([Unknown(self.blockers)])


def blocked(error: Blocked) -> frozenset[Blocker]:
    return frozenset({here(error.what, error.advice)})


def cell_of(value: Any) -> Cell:
    """For one value."""
    if isinstance(value, Scalar):
        return value.cell
    if isinstance(value, Unknown):
        return Cell(unknown(value.blockers), FLOAT)
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return Cell(const(value, value.dtype), value.dtype)
    if type(value) in PYTHON_TYPES:
        return Cell(const(value, PYTHON_TYPES[type(value)]), type(value))
    if traced_in(value) or isinstance(value, list | dict | set | np.ndarray | pd.Series):
        raise Blocked("A cell holds a list, an array or a table", "Give each value a column.")
    return Cell(const(str(value) if isinstance(value, np.str_) else value), OBJECT)


def scalar(cell: Cell) -> Any:
    """The value itself, where it is known."""
    if cell.expr.op != "const":
        return Scalar(cell)
    return cell.dtype(cell.expr.data) if isinstance(cell.dtype, type) else cell.expr.data


def traced_in(value: Any) -> list[Traced]:
    if isinstance(value, Traced):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, slice):
        value = [value.start, value.stop, value.step]
    if not isinstance(value, list | tuple):
        return []
    nested = (item for item in value if not isinstance(item, str | float | int))
    return [found for item in nested for found in traced_in(item)]


def blockers_in(value: Any) -> frozenset[Blocker]:
    return frozenset().union(*(own.blocked_by() for own in traced_in(value)))


def from_outside(reason: Blocked) -> Unknown:
    """The result of asking the world outside the call, which may also raise into a handler."""
    (blocker,) = blockers = blocked(reason)
    if not decide(Succeeds(blocker)):
        raise genuine(OutsideError())
    return Unknown(blockers)
