"""Several values as one: tuples, dicts and dataclasses in a column, and members of an Enum.

A column of those is `unknown` to every rule that does not take it apart again. Its arguments are
its form and the formulas of its values.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from typing import Any

from mlflow_export.tracing.blockers import Blocked, here
from mlflow_export.tracing.following import forms
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import attribute, function
from mlflow_export.tracing.following.state import block
from mlflow_export.tracing.following.values import Cell, Scalar, Traced, cell_of, scalar
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.symbols.expressions import OBJECT, Expr, const, make


def is_record(item: Any) -> bool:
    return isinstance(item, list | tuple | dict) or forms.is_dataclass(item)


def is_packed(expr: Expr) -> bool:
    return expr.op == "unknown" and bool(expr.args)


def packed(item: Any) -> Cell:
    form, cells = forms.split(item)
    advice = "Take them apart with zip(*column), .str[0] or .apply(pd.Series)."
    blockers = frozenset({here("A column holds tuples, lists, dicts or objects", advice)})
    layout = const((form, tuple(cell.dtype for cell in cells)))
    exprs = (cell.expr for cell in cells)
    return Cell(make("unknown", OBJECT, layout, *exprs, data=blockers), OBJECT)


def unpacked(expr: Expr) -> Any:
    layout, *exprs = expr.args
    form, dtypes = layout.data
    return forms.assemble(form, list(map(Cell, exprs, dtypes)))


def by_field(item: Any) -> Any:
    """A dict for a dataclass or a named tuple, as a frame reads it. Anything else stays."""
    if forms.is_dataclass(item):
        return {own.name: getattr(item, own.name) for own in dataclasses.fields(item)}
    names = getattr(type(item), "_fields", None) if isinstance(item, tuple) else None
    return item if names is None else dict(zip(names, item, strict=True))


@function(dataclasses.asdict, always=True)
def _asdict(item: Any) -> Any:
    if isinstance(item, Traced):
        return item
    if isinstance(item, dict) or forms.is_dataclass(item):
        return {name: _asdict(own) for name, own in by_field(item).items()}
    return type(item)(map(_asdict, item)) if type(item) in (list, tuple) else item


@function(object.__setattr__, always=True)
def _set_frozen(owner: Any, name: str, value: Any) -> None:
    """A frozen dataclass sets its fields in this way."""
    own = memory()
    if id(owner) in own.lasting or any(id(owner) in scope.older for scope in own.scopes):
        block(f"The attribute '{name}' outlives the code that sets it", "Return the value.")
    else:
        object.__setattr__(owner, name, value)


def _of_member(name: str, value: Scalar) -> Any:
    members = objects.options(value.cell.expr)
    if members is None or not any(isinstance(own, enum.Enum) for own in members):
        raise Blocked(f"The attribute {name} of this value cannot be followed")
    found = objects.each(value.cell.expr, lambda own: cell_of(getattr(own, name)).expr, id)
    return scalar(objects.by_python(found))


for _name in ("name", "value"):
    attribute(_name, Scalar)(functools.partial(_of_member, _name))
