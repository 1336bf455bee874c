"""The inputs of a model that came with no signature and no rows, from what it was fitted on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.builder import STRING
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.samples.columns import positions_as_names
from mlflow_export.samples.generate import Cell
from mlflow_export.samples.specs import UNNAMED_INPUT
from mlflow_export.sources.tabular.rules import compose
from mlflow_export.sources.tabular.rules.graph import translate
from mlflow_export.sources.tabular.rules.table import LIBRARIES, Table


class _Strings(Exception):
    """These cells were taken for numbers, and a step was fitted on strings in them."""

    def __init__(self, cells: set[Cell]) -> None:
        self.cells = cells


def remembered_inputs(
    model: Any,
    columns: Sequence[str] | None,
    ignores: Callable[[str], bool],
    params: Mapping[str, Any],
) -> tuple[TensorSpec, ...] | None:
    """None unless the steps that read each column show whether it holds numbers or strings.

    The model is translated as if it took numbers, and again whenever a step shows otherwise.
    """
    names = [name for name in columns or ("0",) if not ignores(name)]
    strings: set[str] = set()
    while True:
        inputs = _specs(names, strings, is_table=columns is not None)
        cells = [(s.name, i) for s in inputs for i in range(s.shape[1] if s.shape[1:] else 1)]
        try:
            _try(model, inputs, cells, params)
        except _Strings as found:
            strings |= {n for n, cell in zip(names, cells, strict=True) if cell in found.cells}
        except Exception as error:
            print(f"The model does not show the types of its inputs: {summarize(error)}")
            return None
        else:
            return inputs if columns is not None or strings else None


def _specs(names: Sequence[str], strings: set[str], is_table: bool) -> tuple[TensorSpec, ...]:
    types = ["string" if name in strings else "float64" for name in names]
    if names == positions_as_names(len(names)) and len(set(types)) == 1:
        shape = (DYNAMIC, len(names)) if is_table else (DYNAMIC,)
        return (TensorSpec(name=UNNAMED_INPUT, dtype=types[0], shape=shape),)
    return tuple(
        TensorSpec(name=name, dtype=dtype, shape=(DYNAMIC, 1), columns=(name,))
        for name, dtype in zip(names, types, strict=True)
    )


def _try(
    model: Any, inputs: Sequence[TensorSpec], cells: Sequence[Cell], params: Mapping[str, Any]
) -> None:
    unread = set(cells)

    def watch(step: Any, table: Table) -> None:
        own = {column.origin for column in table.columns if column.origin}
        if own and _is_users_code(step):
            raise TypeError(f"{type(step).__name__} may take columns of any type")
        if own and getattr(step, "get_cat_feature_indices", list)():
            raise TypeError("CatBoost's categories may be strings, integers or booleans")
        if not _only_arranges(step):
            unread.difference_update(own)
        pairs = zip(table.columns, _fitted_values(step), strict=False)
        _require_types({c.origin: (c.matrix.dtype == STRING, v) for c, v in pairs if c.origin})

    notes = translate(model, inputs, DEFAULT_OPSET, params, watch).translation
    strings = {spec.name for spec in inputs if spec.dtype == "string"}
    _require_types({c: (c[0] in strings, own.known) for c, own in notes.categorical.items()})
    if unread:
        raise TypeError(f"no step computes with {min(unread)}")


def _require_types(found: Mapping[Cell, tuple[bool, Sequence[Any]]]) -> None:
    """For each cell: whether it is taken for a string, and values that it had in training."""
    strings = set()
    for cell, (is_string, values) in found.items():
        present = [value for value in values if not pd.isna(value)]
        if present and all(isinstance(value, str) for value in present):
            strings |= set() if is_string else {cell}
        elif present and (is_string or not all(map(_is_exact_in_float64, present))):
            raise TypeError(f"{cell} holds neither only strings nor only numbers")
    if strings:
        raise _Strings(strings)


def _is_exact_in_float64(value: Any) -> bool:
    if isinstance(value, int | np.integer):
        return abs(int(value)) < 2**53
    return isinstance(value, float | np.floating | np.bool_)


def _fitted_values(step: Any) -> Sequence[Sequence[Any]]:
    """For each column of an encoder, an imputer or a text vectorizer."""
    if hasattr(step, "build_analyzer"):
        return [["text"]]
    if hasattr(step, "categories_"):
        return list(step.categories_)
    # A constant number may be put into strings, and so shows nothing.
    return [[value] if isinstance(value, str) else [] for value in getattr(step, "statistics_", ())]


def _is_users_code(step: Any) -> bool:
    if type(step).__module__.partition(".")[0] not in LIBRARIES:
        return True
    function = getattr(step, "func", None)
    if function is None or isinstance(function, np.ufunc):
        return False
    # Histogram boosting puts a partial of scikit-learn's own check in front of its numbers.
    return getattr(getattr(function, "func", None), "__module__", "") != "sklearn.utils.validation"


def _only_arranges(step: Any) -> bool:
    names = {kind.__name__ for kind in type(step).__mro__} - {"SelectorMixin"}
    is_identity = "FunctionTransformer" in names and step.func is None
    return is_identity or not names.isdisjoint(compose.TRANSFORMERS)
