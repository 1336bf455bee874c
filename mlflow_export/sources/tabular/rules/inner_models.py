"""The estimators and boosters that followed code calls."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import Builder, Tensor
from mlflow_export.sources.networks.rules import call_framework
from mlflow_export.sources.tabular.rules import inverses
from mlflow_export.sources.tabular.rules.encoders import category_position
from mlflow_export.sources.tabular.rules.inner_helpers import (
    HELPERS,
    Wrapped,
    validate_data,
    with_set_output,
)
from mlflow_export.sources.tabular.rules.inner_methods import DERIVED, imputed_texts
from mlflow_export.sources.tabular.rules.stand_ins import (
    FOLLOWING,
    Columns,
    columns_in,
    emitter_of,
    from_columns,
    table_of,
)
from mlflow_export.sources.tabular.rules.table import (
    Column,
    Table,
    Translation,
    is_custom,
    library_class,
)
from mlflow_export.tracing.blockers import Blocked, Refusal, here
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.state import SET_OUTPUT
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Rows,
    Unknown,
    traced_in,
)
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.broadcasting import as_array
from mlflow_export.tracing.symbols.along import parts
from mlflow_export.tracing.symbols.emit import Emitter, Place, places_of
from mlflow_export.tracing.symbols.expressions import FLOAT, INT, OBJECT, TRUE, Expr, make

_ANSWERS = {
    "predict": "prediction",
    "predict_proba": "probabilities",
    "decision_function": "scores",
}
_ORDER = ("decision_function", "predict_proba", "predict")  # each may call those before it
_IGNORED = {
    "validate_features",
    "thread_count",
    "verbose",
    "num_threads",
    "predict_disable_shape_check",
}


_LIGHTGBM = {"raw_score", "num_iteration", "start_iteration"}


def call_model(model: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if method == SET_OUTPUT:
        return with_set_output(model, *args)
    if (result := call_framework(model, method, args, kwargs)) is not NotImplemented:
        return result
    if method == "__call__":
        package = (getattr(model, "__module__", None) or "").partition(".")[0]
        helper = HELPERS.get((package, getattr(model, "__name__", "")))
        return NotImplemented if helper is None else helper(*args, **kwargs)
    if (kind := library_class(model)) is None:
        return NotImplemented
    if method in ("_validate_data", "_check_feature_names", "_check_n_features"):
        return validate_data(model, *args, **kwargs) if method == "_validate_data" else None
    if method not in (*_ANSWERS, *DERIVED, "transform", "inplace_predict"):
        return NotImplemented
    settings = dict(kwargs)
    data = args[0] if args else settings.pop(next(n for n in ("X", "data", "y") if n in settings))
    data = data.subject if isinstance(data, Wrapped) else data
    if args[1:] or traced_in(settings):
        raise Blocked(f"{method} is called with more than the data", "Pass constants, by keyword.")
    method, settings = _settled(kind, method, settings)
    steps = [step for _, step in getattr(model, "steps", ())]
    if steps and (method in DERIVED or any(map(is_custom, steps))):
        return _step_by_step(model, method, data)
    if type(data) is Unknown:
        return data
    if isinstance(data, Array | list) and (row := as_array(data)).axis is None:
        return _for_one_row(model, method, row, settings)
    return _called(model, method, data, settings)


def _settled(kind: type, method: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The method, and the keywords that change its answer, which the boosters' rules read."""
    settings = {
        name: value
        for name, value in given.items()
        if name not in _IGNORED and value is not None and value is not False
    }
    package = kind.__module__.partition(".")[0]
    if package == "xgboost":
        if method == "inplace_predict" and settings.pop("predict_type", "value") == "margin":
            settings["output_margin"] = True
        if method == "predict_proba" or not settings.keys() & {"training", "strict_shape"}:
            return method.removeprefix("inplace_"), settings
    if package == "catboost" and "prediction_type" in settings:
        wanted = settings.pop("prediction_type")
        is_classifier = hasattr(kind, "predict_proba")
        if wanted == "RawFormulaVal":
            return method, {"prediction_type": wanted} | _none_of(method, settings)
        if not is_classifier or wanted not in ("Class", "Probability"):
            raise Blocked(f"{method} is called with prediction_type='{wanted}'")
        method = "predict" if wanted == "Class" else "predict_proba"
    known = _LIGHTGBM if package == "lightgbm" else set()
    _none_of(method, {name: own for name, own in settings.items() if name not in known})
    return method, settings


def _none_of(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if settings:
        raise Blocked(f"{method} is called with {min(settings)}", "Pass the data alone.")
    return {}


def _for_one_row(model: Any, method: str, row: Array, settings: Mapping[str, Any]) -> Any:
    if row.exprs.ndim == 1 and hasattr(model, "get_cat_feature_indices"):  # CatBoost takes a row
        return _for_one_row(model, method, row.reshaped((1, -1)), settings)[0]
    if len(row.exprs) != 1:
        raise Blocked("A model is called on several rows that are made of one")
    return replace(_called(model, method, replace(row, axis=0), settings), axis=None)


def _step_by_step(pipeline: Any, method: str, data: Any) -> Any:
    """Steps of the library that follow each other are still converted together."""
    steps = [pair for pair in pipeline.steps if pair[1] not in (None, "passthrough")]
    steps = [pair for pair in steps if not hasattr(pair[1], "fit_resample")]
    if method == "inverse_transform":
        return functools.reduce(
            lambda x, pair: call(pair[1].inverse_transform, x), steps[::-1], data
        )
    stages: list[Any] = []
    for custom, run in itertools.groupby(steps, lambda pair: is_custom(pair[1])):
        own = tuple(step for _, step in run)
        stages += own if custom or len(own) == 1 or method in DERIVED else [_chained(own)]
    for stage in stages[:-1]:
        data = call(stage.transform, data)
    return call(getattr(stages[-1], method), data)


@functools.cache
def _chained(steps: tuple[Any, ...]) -> Any:
    from sklearn.pipeline import Pipeline

    return Pipeline([(str(number), step) for number, step in enumerate(steps)])


def _called(model: Any, method: str, data: Any, settings: Mapping[str, Any]) -> Any:
    inner = _ORDER[: _ORDER.index(method)] if method in _ORDER else ()
    if any(is_custom(model, [name]) for name in inner):
        raise Blocked(
            f"The inherited {method} may call a method that is overridden", f"Write {method} too."
        )
    if method in DERIVED and (result := DERIVED[method](model, data)) is not NotImplemented:
        return result
    columns, rows = columns_in(data)
    if method == "transform" and (filled := imputed_texts(model, columns)) is not None:
        return from_columns(
            filled, rows if filled.names and isinstance(data, Frame) else Rows(rows.mask, True)
        )
    form = replace(columns, cells=())
    exprs, dtypes = (
        [cell.expr for cell in columns.cells],
        tuple(cell.dtype for cell in columns.cells),
    )
    tried = _tried(model, method, columns, dict(settings))
    block = make(
        "block",
        OBJECT,
        rows.mask,
        *exprs,
        data=(_write, model, method, form, dtypes, dict(settings)),
    )
    if method in ("transform", "inverse_transform"):
        cells = _transformed(model, method, block, tried, columns)
        is_vector = type(model).__name__ == "LabelEncoder"
        rows = rows if isinstance(data, Frame) else Rows(rows.mask, renumbered=True)
        return from_columns(Columns(tuple(cells), tried.names, is_vector, tried.sparse), rows)
    shape, dtype, classes = _answer_form(model, method, dict(settings))
    results = parts(block, [tried.dtype if classes is None else INT] * int(np.prod(shape)))
    held = dtype if dtype.kind in "biuf" else OBJECT
    exprs = [e.cast(held) if classes is None else e.look_up(classes, held) for e in results]
    return Array(np.array(exprs, object).reshape(1, *shape), dtype, 0, rows)


def _transformed(model: Any, method: str, block: Expr, tried: Table, given: Columns) -> list[Cell]:
    """A column that only passes through keeps its formula, from which strings' recipes start."""
    wanted = getattr(model, "dtype", None) if hasattr(model, "categories_") else None
    wanted = INT if library_class(model).__name__.startswith("Label") else wanted
    by_formula = {cell.expr: cell for cell in given.cells}
    cells = []
    dtypes = [column.matrix.dtype for column in tried.columns]
    for column, expr in zip(tried.columns, parts(block, dtypes), strict=True):
        if expr.dtype != OBJECT:
            cast = expr if wanted is None or method != "transform" else expr.cast(wanted)
            cells.append(Cell(cast, cast.dtype))
        elif column.traced is not None and column.traced.expr in by_formula:
            cells.append(by_formula[column.traced.expr])
        else:
            cells.append(Cell(objects.with_blanks(expr), objects.STR))
    return cells


def _tried(model: Any, method: str, columns: Columns, settings: dict[str, Any]) -> Any:
    """The result in a graph of its own. That also shows what the model is refused for."""
    outer = FOLLOWING[-1]
    known = outer.builder.graph.meta.setdefault("tracing.tried", {})
    key = (
        id(model),
        method,
        columns.names,
        columns.is_vector,
        str(settings),
        columns.is_sparse,
        *(
            c.expr if c.expr.dtype == OBJECT else (c.expr.dtype, str(c.dtype))
            for c in columns.cells
        ),
    )
    if key not in known:
        graph = ir.Graph([], [], nodes=[], opset_imports=dict(outer.builder.graph.opset_imports))
        translation = Translation(Builder(graph), outer.transformers, outer.predictors, {})
        found = _result(model, method, table_of(columns, emitter_of(translation)), settings)
        for message in translation.refused:
            what, _, advice = message.partition("\n")
            translation.blockers.add(here(what.rstrip("."), advice))
        if translation.blockers:
            raise Refusal(translation.blockers)
        known[key] = found
    return known[key]


def _result(model: Any, method: str, table: Table, settings: Mapping[str, Any]) -> Any:
    translation = table.translation
    translation.is_traced, outer, translation.params = True, translation.params, settings
    try:
        if method == "inverse_transform":
            return inverses.undone(model, model, table)
        if method == "transform":
            return table.transform(model, by_library=True)
        answers = translation.builder.graph.meta.setdefault("tracing.answers", {})
        key = (id(model), str(settings), *((c.matrix.value, c.index) for c in table.columns))
        if key not in answers:
            answers[key] = translation.apply(model, table, transforms=False, by_library=True)
    finally:
        translation.params = outer
    if (tensor := getattr(answers[key], _ANSWERS[method])) is None:
        raise Blocked(f"{type(model).__name__}.{method} has no form in a graph")
    return tensor


def _write(
    emitter: Emitter, args: Sequence[Expr], model: Any, method: str, form: Columns,
    dtypes: Sequence[Any], settings: dict[str, Any],
) -> list[Place]:  # fmt: skip
    mask, *exprs = args
    table = table_of(replace(form, cells=tuple(map(Cell, exprs, dtypes))), emitter)
    with guards.only_where(emitter.builder, None if mask is TRUE else emitter.matrix([mask])):
        result = _result(model, method, table, settings)
    if isinstance(result, Table):
        blanks = table.translation.blanks
        return [
            Place(c.matrix, c.index, None, blanks.get(c.origin[0]) if c.origin else None)
            for c in result.columns
        ]
    shape, _, classes = _answer_form(model, method, settings)
    width = int(np.prod(shape))
    matrix: Tensor = places_of(result.reshape(-1, width), width)[0].matrix
    if classes is None:
        return places_of(matrix, width)
    columns = (Column(matrix, index) for index in range(width))
    last = len(classes) - 1
    places = (
        category_position(table, column, classes[:last] if last else classes) for column in columns
    )
    return [places_of(place, 1)[0] for place in places]


def _answer_form(model: Any, method: str, settings: dict[str, Any]) -> tuple[Any, np.dtype, Any]:
    """The shape and type of one row's answer, as the last step gives it; and its classes."""
    while hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        model = model.steps[-1][1] if hasattr(model, "steps") else model.best_estimator_
    classes: Any = getattr(model, "classes_", None)
    classes = None if isinstance(classes, list) or not np.size(classes) else classes
    count = 1 if classes is None else len(classes)
    is_label = method == "predict" and classes is not None and not _is_raw(settings)
    is_wide = method == "predict_proba" or (method == "decision_function" and count > 2)
    shape, dtype = (count,) if is_wide else (), np.asarray(classes).dtype if is_label else FLOAT
    if (answer := _answer_to_zeros(model, method, settings)) is not None:
        shape, dtype = answer.shape[1:], dtype if is_label and dtype.kind in "OU" else answer.dtype
    is_flags = is_label and np.prod(shape) > 1
    return shape, dtype, np.asarray(classes).tolist() if is_label and not is_flags else None


def _is_raw(settings: Mapping[str, Any]) -> bool:
    return bool(settings.keys() & {"output_margin", "raw_score", "prediction_type"})


def _answer_to_zeros(model: Any, method: str, settings: dict[str, Any]) -> np.ndarray | None:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        sizes = (
            getattr(model, name)()
            for name in ("num_features", "num_feature")
            if hasattr(model, name)
        )
        width = next(sizes, None) or model.n_features_in_ or len(model.feature_names_)
        data: Any = np.zeros(
            (2, width), int if hasattr(model, "get_cat_feature_indices") else float
        )
        if hasattr(model, "save_raw"):
            import xgboost

            data, settings = xgboost.DMatrix(data), {**settings, "validate_features": False}
        return np.asarray(getattr(library_class(model), method)(model, data, **settings))
    return None
