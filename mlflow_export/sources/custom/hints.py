"""A `predict` that is annotated to take a list, with an item for each row."""

from __future__ import annotations

import copy
import functools
import operator
import typing
from pathlib import Path
from typing import Any

import pandas as pd
import pydantic
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, DataType, Schema

from mlflow_export.sources.custom import private
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.rules import followed
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.following.values import Frame, RowList, cell_of
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.applying import python_value

_BOUNDS = ("gt", "ge", "lt", "le")


def hinted_item(loaded: Any) -> Any:
    """The type of the list's items, or None."""
    model = getattr(private.implementation(loaded), "python_model", None)
    hint = getattr(model, "predict_type_hints", None) and model.predict_type_hints.input  # type: ignore[union-attr]
    return next(iter(typing.get_args(hint)), None) if typing.get_origin(hint) is list else None


def _kind(item: Any) -> Any:
    """`dict`, `list`, `BaseModel`, or None for a single value."""
    own = typing.get_origin(item) or item
    kinds = (dict, list, pydantic.BaseModel)
    return next((kind for kind in kinds if isinstance(own, type) and issubclass(own, kind)), None)


def with_columns(logged: Any, item: Any, folder: Path) -> Any:
    """The MLmodel file, with a column in its signature for each field of an item."""
    schema = logged.get_input_schema()
    if _kind(item) is None or not schema or isinstance(schema.inputs[0].type, DataType):
        return logged
    if fields := getattr(schema.inputs[0].type, "properties", None):
        inputs = Schema([ColSpec(own.dtype, own.name, own.required) for own in fields])
    elif isinstance(example := logged.load_input_example(str(folder)), list):
        rows = pd.DataFrame(example)
        rows = rows.astype(float) if float in typing.get_args(item) else rows
        inputs = infer_signature(rows).inputs
        if _kind(item) is list:
            inputs = Schema([ColSpec(own.type) for own in inputs.inputs])
    else:
        return logged
    flat = copy.copy(logged)
    flat.signature = ModelSignature(inputs, None, logged.get_params_schema())
    return flat


def as_list(item: Any, frame: pd.DataFrame) -> list[Any]:
    """What a caller passes for these rows: None for a missing string."""
    texts = frame.select_dtypes(exclude=["number", "bool", "datetime"]).astype(object)
    frame = frame.copy()
    frame[texts.columns] = texts.where(texts.notna(), None)
    if _kind(item) is None:
        return list(frame.iloc[:, 0].tolist())
    rows = frame.to_dict("records")
    return [list(row.values()) for row in rows] if _kind(item) is list else list(rows)


def as_hinted(item: Any, data: Any) -> Any:
    if item is None or not isinstance(data, Frame):
        return data
    return followed(_items, "the type hint", [item, data], {}, changes=True)


def _items(item: Any, frame: Frame) -> Any:
    kind, own = _kind(item), typing.get_args(item)
    if kind is pydantic.BaseModel:
        return RowList(_instance(item, frame), frame.rows)
    hint = item if kind is None else own[-1] if own else Any
    values = {label: _value(cell, hint) for label, cell in frame.pairs()}
    if kind is None:
        return RowList(next(iter(values.values())), frame.rows)
    return RowList(values if kind is dict else list(values.values()), frame.rows)


def _value(cell: Any, hint: Any) -> Any:
    if cell.expr.dtype.kind != "O":
        return python_value(cell)
    absent = objects.missing(cell.expr)
    if hint is str:
        fail(absent, TypeError("a string is None"))
    spelled = objects.each(
        cell.expr, lambda own: ("" if hint is str else None) if pd.isna(own) else own, lambda t: t
    )
    return python_value(objects.by_python(spelled))


def _instance(kind: Any, frame: Frame) -> Any:
    decorators = kind.__pydantic_decorators__
    names = ("validators", "field_validators", "root_validators", "model_validators")
    changes = any(name.startswith("str_") for name in kind.model_config)
    if changes or kind.__pydantic_post_init__ or any(getattr(decorators, n) for n in names):
        raise Blocked(f"{kind.__name__} has validators", "Check and clean the values in predict.")
    values, cells = {}, dict(frame.pairs())
    for name, field in kind.model_fields.items():
        values[name] = value = _value(cells[name], field.annotation)
        for limit in field.metadata:
            if (bound := next((own for own in _BOUNDS if hasattr(limit, own)), None)) is None:
                raise Blocked(
                    f"The field '{name}' has the constraint {limit}", "Check it in predict."
                )
            holds = call(getattr(operator, bound), value, getattr(limit, bound))
            fail(~cell_of(holds).expr, ValueError(f"'{name}' is outside its bounds"))
    dump: Any = staticmethod(functools.partial(dict, values))
    methods = {"__module__": kind.__module__, "model_dump": dump, "dict": dump}
    return type(kind)(kind.__name__, (kind,), methods).model_construct(**values)
