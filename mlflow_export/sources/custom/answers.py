"""The form of what a custom pyfunc returns, and the outputs that fill it (`runtime.answers`)."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import UnsupportedError
from mlflow_export.runtime import blanks
from mlflow_export.runtime.answers import Form
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.runner import Tensors
from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.paths import options_of
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    RowList,
    Scalar,
    Series,
    Traced,
    Unknown,
    cell_of,
)
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.broadcasting import closed
from mlflow_export.tracing.symbols.expressions import INT, OBJECT, TRUE, Expr, const


@dataclass
class Answers:
    """Collects forms and outputs. A column that is only passed on, such as an id, is no output."""

    taken: set[str]
    echoes: Mapping[Expr, Any]
    """The columns of the input, by their formulas."""
    forms: list[Form] = field(default_factory=list)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    """Formulas in the shape of one row."""
    choice: str | None = None
    _when: Expr = TRUE

    def describe(self, value: Any) -> Answers:
        chosen = const(0, INT)
        for number, (self._when, own) in enumerate(options_of(value)):
            self.forms.append(self._form(own, "output", by_row=False))
            chosen = chosen.replace(self._when, number)
        if len(self.forms) > 1:
            self._when = TRUE
            self.choice = self._output("answer", np.array(chosen, object))
        if not self.outputs and not self.echoes:
            raise Blocked("The answer computes nothing from the input", "Return the predictions.")
        return self

    def tensors(self, result: Any, rows: int) -> Tensors:
        """The outputs for a real answer. Those of the forms that it does not have are blank."""
        # Two forms of a Series may differ in nothing but its name.
        keys = [result.name] if isinstance(result, pd.Series) else []
        for number, form in sorted(enumerate(self.forms), key=lambda f: f[1].get("keys") != keys):
            with contextlib.suppress(ValueError):
                found = tensors_in(result, form, rows)
                if self.choice is not None:
                    self._require_types(found)
                    found[self.choice] = np.full(rows, number)
                return {name: self._typed(name, found.get(name), rows) for name in self.outputs}
        raise UnsupportedError(
            f"The model answers {rows} rows with a {type(result).__name__} of another form than "
            "its code was followed to.\nReturn the same columns or keys for any number of rows."
        )

    def _require_types(self, found: Tensors) -> None:
        for name, array in found.items():
            exprs = self.outputs[name]
            kinds = {
                kind.replace("U", "O") for kind in (array.dtype.kind, exprs.flat[0].dtype.kind)
            }
            _require(array.shape[1:] == exprs.shape and len(kinds) == 1)

    def _typed(self, name: str, array: np.ndarray | None, rows: int) -> np.ndarray:
        """In the graph's type, since pandas chooses between integers and floats by the batch."""
        exprs = self.outputs[name]
        dtype = exprs.flat[0].dtype
        if array is None:
            array = np.full((rows, *exprs.shape), np.nan if dtype == OBJECT else 0)
        if dtype == OBJECT:
            return blanks.spelled(array, {**RESERVED, "none": RESERVED["nan"]}).astype(str)
        with np.errstate(invalid="ignore"):
            typed = array.astype(dtype)
        return typed if dtype.kind == "f" or np.array_equal(typed, array) else array

    def _form(self, value: Any, name: str, by_row: bool) -> Form:
        if (
            getattr(value, "rows", None)
            and value.rows.mask is not TRUE
            and not value.rows.mask.blockers
        ):
            raise OtherRows("Which row a result belongs to", "Return a result for every row.")
        if isinstance(value, Series | Frame):
            pairs = (
                closed(value).pairs() if isinstance(value, Frame) else [(value.label, value.cell)]
            )
            items = [
                self._column(cell, key if isinstance(key, str) else name) for key, cell in pairs
            ]
            if value.rows.key is not None:
                raise Blocked("The answer's index holds a column", "Call reset_index() on it.")
            kind, keys = type(value).__name__.lower(), _plain([key for key, _ in pairs])
            return {"kind": kind, "keys": keys, "items": items, "renumbered": value.rows.renumbered}
        if isinstance(value, RowList):
            return {"kind": "rows", "item": self._form(value.item, name, by_row=True)}
        if isinstance(value, dict):
            items = [self._form(own, str(key), by_row) for key, own in value.items()]
            return {"kind": "dict", "keys": _plain(list(value)), "items": items}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return {"kind": kind, "items": [self._form(own, name, by_row) for own in value]}
        if isinstance(value, Array) and (value.axis is not None or by_row) and not value.is_sparse:
            exprs = value.exprs if value.axis is None else value.exprs.take(0, value.axis)
            own = self._leaf(np.asarray(exprs, object), name)
            return {"kind": "array", "axis": value.axis, "dtype": str(value.dtype), **own}
        if isinstance(value, Scalar | Unknown):
            return {"kind": "value", **self._leaf(np.array(cell_of(value).expr, object), name)}
        if isinstance(value, Traced):
            raise Blocked("The answer is not a table, an array, a list or a dict")
        return {"kind": "constant", "value": _plain(value)}

    def _column(self, cell: Cell, name: str) -> Form:
        form = {
            "kind": "column",
            "dtype": str(cell.dtype),
            **self._leaf(np.array(cell.expr, object), name),
        }
        if isinstance(cell.dtype, pd.CategoricalDtype):
            known = cell.dtype.categories
            form |= {
                "categories": None if known is None else _plain(known.tolist()),
                "ordered": cell.dtype.ordered,
            }
        return form

    def _leaf(self, exprs: np.ndarray, name: str) -> dict[str, Any]:
        if not exprs.ndim and exprs.item() in self.echoes:
            return {"echo": self.echoes[exprs.item()]}
        kinds = set().union(*map(objects.kinds, exprs.flat))
        form: dict[str, Any] = {}
        if exprs.flat[0].dtype == OBJECT and kinds & objects.MISSING:
            form = {"missing": None if "none" in kinds else "nan"}
        if kinds - objects.MISSING <= objects.NUMBERS:
            own = [objects.numeric(expr) for expr in exprs.flat]
            dtype = np.result_type(*(expr.dtype for expr in own))
            own = [expr.cast(dtype).replace(~self._when, 0) for expr in own]
        elif kinds - objects.MISSING == {"text"}:
            own = [self._text(expr) for expr in exprs.flat]
        else:
            raise Blocked(
                f"The answer's '{name}' holds dates, or values of several types",
                "Return numbers, or strings.",
            )
        return form | {"output": self._output(name, np.array(own, object).reshape(exprs.shape))}

    def _text(self, expr: Expr) -> Expr:
        expr = objects.each(
            expr, lambda v: np.nan if objects.is_absent(v) else v, lambda text: text
        )
        return objects.as_one_table(expr.replace(~self._when, np.nan))

    def _output(self, wanted: str, exprs: np.ndarray) -> str:
        names = (
            wanted,
            f"{wanted}_output",
            *(f"{wanted}_{n}" for n in range(2, len(self.taken) + 3)),
        )
        names = names if wanted not in self.outputs else names[2:]
        name = next(name for name in names if name and name not in self.taken)
        self.taken.add(name)
        self.outputs[name] = exprs
        return name


def _plain(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=np.generic.item, allow_nan=False))
    except (TypeError, ValueError):
        raise Blocked(
            "The answer holds an object that is not a number, a string or None",
            "Turn it into one of those; give pd.cut its labels.",
        ) from None


def tensors_in(result: Any, form: Form, rows: int, by_row: bool = False) -> Tensors:
    """The outputs that a real answer holds. Raises ValueError if it has another form."""
    kind = form["kind"]
    every = result if by_row else [result]
    kinds = {"series": pd.Series, "frame": pd.DataFrame, "dict": dict, "array": np.ndarray}
    kinds |= {"rows": list, "list": list, "tuple": tuple}
    _require(all(isinstance(own, kinds.get(kind, object)) for own in every))
    if kind == "constant":
        _require(all(np.array_equal(own, form["value"]) for own in every))
        return {}
    if kind == "rows":
        return tensors_in(result, form["item"], rows, by_row=True)
    if "items" not in form:
        values = result if by_row or kind != "value" else [result] * rows
        values = np.moveaxis(np.asarray(values), form["axis"], 0) if form.get("axis") else values
        return {} if "echo" in form else {form["output"]: _as_output(values, rows)}
    if kind in ("series", "frame"):
        frame = result.to_frame() if kind == "series" else result
        _require(kind == "series" or list(frame.columns) == form["keys"])
        parts = [frame.iloc[:, place] for place in range(frame.shape[1])]
    else:
        _require(all(len(own) == len(form["items"]) for own in every))
        _require(kind != "dict" or all(list(own) == form["keys"] for own in every))
        keys = form.get("keys") or range(len(form["items"]))
        parts = [[own[key] for own in result] if by_row else result[key] for key in keys]
    pairs = zip(parts, form["items"], strict=True)
    return {n: a for part, own in pairs for n, a in tensors_in(part, own, rows, by_row).items()}


def _as_output(values: Any, rows: int) -> np.ndarray:
    array = np.asarray(values, object) if isinstance(values, list) else np.asarray(values)
    _require(array.shape[:1] == (rows,))
    if array.dtype != OBJECT:
        return array
    items = [np.nan if objects.is_absent(item) else item for item in array.flat]
    return np.array(items, object if any(isinstance(i, str) for i in items) else None).reshape(
        array.shape
    )


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("The answer has another form than its code was followed to.")
