"""Lists each column's categories, and what the source does with a missing or an unseen value.

Categories come from the model alone, never from the samples, which may be private.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.inner_values import value_reader
from mlflow_export.graphs.onnx.text import flow
from mlflow_export.graphs.onnx.text.inputs import coding_of, spellings
from mlflow_export.records.manifest import ColumnRule, TensorSpec
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.dates import NOT_A_TIME
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.generate import UNSEEN_CATEGORY, Cell
from mlflow_export.sources.contract import Adapter
from mlflow_export.workers.record.edges.calls import Calls

_MOST_COLUMNS = 2000
_STEPS_OF_NO_NOTE = ("screen",)


def column_rules(
    adapter: Adapter, calls: Calls, base: Tensors, model: ir.Model, scratch: Path
) -> tuple[ColumnRule, ...]:
    """For the named columns and the strings. `base` is a row that the source answers."""
    cells = [
        (spec, index)
        for spec in adapter.inputs
        if (spec.columns or spec.dtype == "string") and len(spec.shape) < 3
        for index in range(math.prod(spec.shape[1:]))
    ][:_MOST_COLUMNS]
    if not cells or not (adapter.tabular or any(spec.dtype == "string" for spec, _ in cells)):
        return ()
    texts: dict[Cell, list[flow.Column]] = {}
    for column in (column for own in flow.follow(model.graph).values() for column in own):
        if column.keys and not any("other" in step for step in column.recipe.steps):
            texts.setdefault((column.recipe.input, column.recipe.column), []).append(column)
    choices = adapter.hints().feature_choices
    rules, rows = [], {}
    for spec, index in cells:
        own = texts.get((spec.name, index), [])
        tables = (coding_of(c.keys, spellings(c.recipe, adapter.inputs)).table for c in own)
        known = sorted(
            {text for table in tables for text in table} or _numbers(choices, spec, index)
        )
        steps = (s["op"] for c in own for s in c.recipe.steps if s["op"] not in _STEPS_OF_NO_NOTE)
        name = spec.columns[index] if spec.columns else spec.name
        rule = {"name": name, "input": spec.name, "column": index, "categories": known or None}
        rules.append(rule | {"cleaning": tuple(dict.fromkeys(steps))})
        for field, value in (("missing", _missing(spec)), ("unseen", _unseen(spec, known))):
            if value is not None:
                rows[len(rules) - 1, field] = _with_value(base, spec.name, index, value)
    fillings = _Fillings(model, [column for own in texts.values() for column in own], scratch)
    for (number, field), answer in zip(rows, calls.ask(list(rows.values())), strict=True):
        rule = rules[number]
        rule[field] = "rejected" if answer is None else "answered"
        own = texts.get((cells[number][0].name, cells[number][1]), [])
        if field == "missing" and answer and (fill := fillings.of(own, rows[number, field])):
            rule |= {"missing": "filled", "fill": fill}
    return tuple(map(ColumnRule.model_validate, rules))


def _numbers(choices: Any, spec: TensorSpec, index: int) -> set[Any]:
    listed = np.asarray(() if spec.dtype == "string" else choices.get((spec.name, index), ()))
    return set(listed[np.isfinite(listed)].tolist()) if listed.dtype.kind in "fiu" else set()


def _missing(spec: TensorSpec) -> Any:
    if spec.dtype == "string":
        return spec.blanks.nan if spec.blanks and spec.blanks.empty == "" else ""
    return NOT_A_TIME if spec.unit else np.nan if np.dtype(spec.dtype).kind == "f" else None


def _unseen(spec: TensorSpec, known: Sequence[Any]) -> Any:
    if not known or spec.dtype == "bool":
        return None
    return UNSEEN_CATEGORY if spec.dtype == "string" else known[-1] + 1


def _with_value(base: Tensors, name: str, index: int, value: Any) -> Tensors:
    array = base[name].astype(object if isinstance(value, str) else np.result_type(base[name]))
    array.reshape(len(array), -1)[:, index] = np.array(value).astype(array.dtype)
    return base | {name: array.astype(str) if isinstance(value, str) else array}


class _Fillings:
    """Reads in the graph which text a column's lookups are given."""

    def __init__(self, model: ir.Model, columns: Sequence[flow.Column], scratch: Path) -> None:
        self._read: Any = None
        values = [value for column in columns for value in _looked_up(column)]
        with contextlib.suppress(Exception):  # each target reports what is wrong with the graph
            self._read = value_reader(model, values, scratch)

    def of(self, columns: Sequence[flow.Column], row: Tensors) -> str | None:
        if not columns or self._read is None:
            return None
        try:
            found = self._read(row)
        except Exception:
            return None
        arrays = (found.get(value.name) for column in columns for value in _looked_up(column))
        texts = {array.item() for array in arrays if array is not None and array.size == 1}
        texts -= {"", *RESERVED.values()}
        return str(texts.pop()) if len(texts) == 1 else None


def _looked_up(column: flow.Column) -> list[ir.Value]:
    return [node.inputs[0] for node in column.lookups if node.inputs[0] is not None]
