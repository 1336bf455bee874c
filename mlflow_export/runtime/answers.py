"""Calls and answers as a custom pyfunc does. `calling.settings` has the form of its answer.

`params` names the input that each param fills. `answers` has one form for each that the params can
choose, with `choice` naming the output that says which. docs/custom-code.md describes a form.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from . import tables
from .blanks import RESERVED, unspelled
from .packing import by_column
from .params import require_built_in
from .pyfunc import DefaultAdapter
from .runner import Tensors

Form = Mapping[str, Any]


class CustomAdapter(DefaultAdapter):
    def predict(
        self, run: Callable[[Tensors], Tensors], data: Any, params: Mapping[str, Any] | None
    ) -> Any:
        calling = self.manifest["calling"]
        require_built_in(calling["params"], params)
        settings = calling["settings"]
        filled = {
            own["input"]: (params or {}).get(name, own["default"])
            for name, own in settings["params"].items()
        }
        specs = {spec["name"]: spec for spec in by_column(self.manifest["inputs"])}
        tensors = tables.to_tensors(data, [s for name, s in specs.items() if name not in filled])
        rows = len(next(iter(tensors.values())))
        for name, value in filled.items():
            column = np.array([[value]] * rows, object if isinstance(value, str) else None)
            tensors |= tables.to_tensors(
                column.reshape(rows, 1), [{**specs[name], "columns": None}]
            )
        outputs = run(tensors)
        chosen = outputs[settings["choice"]].ravel() if settings["choice"] else np.zeros(0, int)
        form = settings["answers"][chosen[0] if len(chosen) else 0]
        return Answer(outputs, data, rows).build(form)


class Answer:
    def __init__(self, outputs: Tensors, data: Any, rows: int) -> None:
        self._outputs, self._data, self._rows = outputs, data, rows

    def build(self, form: Form, by_row: bool = False) -> Any:
        """With `by_row`, a list of what `form` is in each row."""
        kind = form["kind"]
        if kind == "constant":
            return [form["value"]] * self._rows if by_row else form["value"]
        if kind == "rows":
            return self.build(form["item"], by_row=True)
        if kind in ("dict", "list", "tuple"):
            items = [self.build(item, by_row) for item in form["items"]]
            if not by_row:
                return _holding(form, items)
            return [_holding(form, [item[row] for item in items]) for row in range(self._rows)]
        if kind in ("series", "frame"):
            return self._table(form)
        values = self._values(form)
        if kind == "array":
            return list(values) if by_row else np.moveaxis(values, 0, form["axis"])
        return values.tolist() if by_row else values[:1].tolist()[0]

    def _table(self, form: Form) -> Any:
        is_given = isinstance(self._data, pd.DataFrame) and not form["renumbered"]
        index = self._data.index if is_given else pd.RangeIndex(self._rows)
        columns = []
        for item in form["items"]:
            if "echo" in item:
                columns.append(pd.Series(pd.DataFrame(self._data)[item["echo"]].array, index))
                continue
            dtype = item["dtype"]
            if dtype == "category":
                dtype = pd.CategoricalDtype(item["categories"], item["ordered"])
            values = self._values(item)
            if dtype == "bool" and (gaps := pd.isna(values)).any():  # a test of None gives None
                values, dtype = np.where(gaps, values, (values == 1).astype(object)), object
            columns.append(pd.Series(values, index, dtype=values.dtype).astype(dtype))
        if form["kind"] == "series":
            return columns[0].rename(form["keys"][0])
        return pd.concat(columns, axis=1).set_axis(form["keys"], axis=1)

    def _values(self, form: Form) -> np.ndarray:
        if "echo" in form:
            return np.asarray(pd.DataFrame(self._data)[form["echo"]], form.get("dtype", object))
        values = self._outputs[form["output"]]
        if values.dtype.kind == "U":
            values = unspelled(values, RESERVED)
        if form.get("missing", "nan") is None:
            values = np.where(pd.isna(values), None, values)  # type: ignore[call-overload]
        return values.astype(form["dtype"]) if form["kind"] == "array" else values


def _holding(form: Form, items: list[Any]) -> Any:
    if form["kind"] == "dict":
        return dict(zip(form["keys"], items, strict=True))
    return tuple(items) if form["kind"] == "tuple" else items
