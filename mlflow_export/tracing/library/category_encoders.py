"""category_encoders' encoders that are a function of one category at a time.

Each is a table, filled in by asking the encoder about every category that it knows, each kind of
missing value, and one value that it does not know. Their code asks the whole batch whether it has
such values, once for each column. Any other encoder is followed like users' code.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.purity import is_own_class
from mlflow_export.tracing.following.rules import instead_of
from mlflow_export.tracing.following.state import current, fail, really
from mlflow_export.tracing.following.values import Array, Cell, Frame, Series, blockers_in
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.broadcasting import as_array, is_masked
from mlflow_export.tracing.symbols.expressions import BOOL, INT, OBJECT, Expr, const

_TABULATED = {
    *("BackwardDifferenceEncoder", "BaseNEncoder", "CatBoostEncoder", "CountEncoder"),
    *("CountTargetEncoder", "GLMMEncoder", "HelmertEncoder", "JamesSteinEncoder"),
    *("LeaveOneOutEncoder", "MEstimateEncoder", "OneHotEncoder", "OrdinalEncoder"),
    *("PolynomialEncoder", "QuantileEncoder", "RankHotEncoder", "SumEncoder", "TargetEncoder"),
    "WOEEncoder",
}
_NOT_CALLED = {"__init__", "fit", "fit_transform", "transform", "get_feature_names_out"}
"""What a subclass may override without changing the inherited `transform`."""


@dataclass
class _Asked:
    """The values of one column that the encoder is asked about."""

    dtype: Any
    known: list[Any]
    doubtful: list[Any]
    """The missing values, and then the unseen one."""
    place: Expr
    """Of a row's value, among `known` and `doubtful`."""


@instead_of(
    "category_encoders.SupervisedTransformerMixin.transform",
    "category_encoders.UnsupervisedTransformerMixin.transform",
)
def _transform(encoder: Any, X: Any, y: Any = None, override_return_df: bool = False) -> Any:
    names = {kind.__name__ for kind in type(encoder).__mro__}
    if y is not None or not _is_plain(encoder) or not isinstance(X, Frame | Series | Array):
        return NotImplemented
    frame = current().call(pd.DataFrame, X)
    if isinstance(X, Array) and isinstance(frame, Frame):
        frame = current().call(pd.DataFrame, X, columns=list(encoder.feature_names_in_))
    if not isinstance(frame, Frame) or frame.dummies or set(encoder.cols) - set(frame.labels):
        return NotImplemented
    cells = {label: cell for label, cell in frame.pairs() if label in encoder.cols}
    if not cells or blockers_in(frame) or any("time" in _kinds(c) for c in cells.values()):
        return NotImplemented
    if "HashingEncoder" in names:
        encoded = _hashed(encoder, frame, cells)
    elif names & _TABULATED:
        encoded = _tabulated(encoder, frame, cells)
    else:
        return NotImplemented
    is_kept = encoded is NotImplemented or encoder.return_df or override_return_df
    return encoded if is_kept else as_array(encoded)


def _kinds(cell: Cell) -> set[str]:
    return objects.kinds(cell.expr)


def _is_plain(encoder: Any) -> bool:
    """Whether no code of the user's runs, and no column is encoded together with another."""
    theirs = [
        kind
        for kind in type(encoder).__mro__
        if is_own_class(kind) and not kind.__module__.startswith("category_encoders.")
    ]
    methods = {n for kind in theirs for n, own in vars(kind).items() if inspect.isroutine(own)}
    needed = encoder.cols if getattr(encoder, "mapping", None) else ()
    return not (
        any(not name.startswith("set_") for name in methods - _NOT_CALLED)
        or callable(encoder.handle_unknown)
        or callable(encoder.handle_missing)
        or getattr(encoder, "composite_cols", None)
        or not all(list(_tables(encoder, label)) for label in needed)
    )


def _tables(encoder: Any, label: Any) -> Iterator[Any]:
    """All that was fitted for one column, such as its codes and its groups of rare categories."""
    for value in vars(encoder).values():
        if isinstance(value, Mapping) and label in value:
            yield value[label]
        elif isinstance(value, list):
            entries = (own for own in value if isinstance(own, Mapping))
            yield from (own.get("mapping") for own in entries if own.get("col") == label)
    if (inner := getattr(encoder, "ordinal_encoder", None)) is not None:
        yield from _tables(inner, label)


def _categories(encoder: Any, label: Any) -> list[Any]:
    """They may be more than the encoder knows, which does no harm."""
    found: list[Any] = []
    for table in _tables(encoder, label):
        if isinstance(table, pd.Series | pd.DataFrame):
            found += table.index.tolist()
        elif isinstance(table, Mapping):
            found += table
    return [value for value in dict.fromkeys(found) if not objects.is_absent(value)]


def _asked_about(cell: Cell, categories: Sequence[Any]) -> _Asked:
    dtype, kinds = cell.dtype, _kinds(cell)
    missing: list[Any] = [np.nan]
    unseen: list[Any] = []
    if getattr(dtype, "categories", None) is not None:
        known = dtype.categories.tolist()
    elif cell.expr.dtype == OBJECT:
        usable = kinds | objects.NUMBERS if kinds & objects.NUMBERS else kinds
        known = [value for value in categories if objects.kind_of(value) in usable]
        dtype, missing = OBJECT, [np.nan, None, pd.NA][: 3 if "na" in kinds else 2]
        unseen = [max(map(str, categories), key=len, default="") + "?"]
    elif dtype.kind == "b":
        known, missing = [False, True], missing if is_masked(dtype) else []
    else:
        numbers = [value for value in categories if objects.kind_of(value) in objects.NUMBERS]
        with np.errstate(all="ignore"):
            held = np.array(numbers).astype(getattr(dtype, "numpy_dtype", dtype)).tolist()
        known = [own for own, number in zip(held, numbers, strict=True) if own == number]
        missing = missing if cell.expr.dtype.kind == "f" else []
        unseen = [min(set(range(len(numbers) + 1)) - set(numbers))]
    place = objects.position(cell.expr, [*known, *missing])
    return _Asked(dtype, known, [*missing, *(unseen or known[:1])], place)


def _answers(encoder: Any, labels: Sequence[Any], columns: Mapping[Any, pd.Series]) -> pd.DataFrame:
    """Short columns are filled up with their first value, and those that pass through with 0."""
    rows = np.arange(max(map(len, columns.values())))
    filled = {n: own.array[np.where(rows < len(own), rows, 0)] for n, own in columns.items()}
    series = {n: pd.Series(own, dtype=columns[n].dtype) for n, own in filled.items()}
    frame = pd.DataFrame({label: series.get(label, 0) for label in labels})
    inherited = next(
        vars(kind)["transform"]
        for kind in type(encoder).__mro__
        if kind.__module__ == "category_encoders.utils" and "transform" in vars(kind)
    )
    return inspect.unwrap(inherited)(encoder, frame, override_return_df=True)


def _tabulated(encoder: Any, frame: Frame, cells: Mapping[Any, Cell]) -> Any:
    asked = {name: _asked_about(cell, _categories(encoder, name)) for name, cell in cells.items()}

    def answers(values: Mapping[Any, Sequence[Any]]) -> pd.DataFrame:
        columns = {name: pd.Series(own, dtype=asked[name].dtype) for name, own in values.items()}
        return _answers(encoder, frame.labels, columns)

    values = {name: [*own.known, *own.doubtful] for name, own in asked.items()}
    try:
        table = answers(values)
    except ValueError:
        values = _without_rejected(encoder, asked, answers, frame.rows.mask)
        table = really(answers, values)
    unsteady = _unsteady_for_none(values, table, answers)
    sources = {made: name for name in cells for made in _made_of(encoder, name)}
    given, pairs = {label: cell for label, cell in frame.pairs() if label not in cells}, []
    for label, column in table.items():
        if (name := sources.get(label)) is None:
            pairs.append((label, given[label]))
            continue
        if label in unsteady:
            is_none = asked[name].place.look_up([value is None for value in values[name]], BOOL)
            why = f"{type(encoder).__name__} encodes None in '{name}' by what else the batch holds"
            fail(frame.rows.mask & is_none, ValueError(f"{why}; pass NaN"), is_limit=True)
        codes = column.iloc[: len(values[name])].astype(object).infer_objects().to_numpy()
        if codes.dtype == OBJECT:
            return NotImplemented
        pairs.append((label, Cell(asked[name].place.look_up(codes), codes.dtype)))
    return frame.with_pairs(pairs)


def _unsteady_for_none(
    values: Mapping[Any, Sequence[Any]], table: pd.DataFrame, answers: Any
) -> set[Any]:
    """pandas finds None at the key NaN if its column also has a string, but not if it is alone."""
    places = {
        name: next((n for n, value in enumerate(own) if value is None), 0)
        for name, own in values.items()
    }
    alone = really(answers, {name: [values[name][place]] for name, place in places.items()})
    return {
        label
        for label, place in places.items()
        if label in alone and pd.isna(alone[label].iloc[0]) != pd.isna(table[label].iloc[place])
    }


def _made_of(encoder: Any, label: Any) -> Sequence[Any]:
    """The columns of the result that encode `label`."""
    mapping = encoder.mapping
    if isinstance(mapping, list):
        mapping = {own["col"]: own["mapping"] for own in mapping}
    table = mapping[label]
    is_wide = isinstance(table, pd.DataFrame) and list(table.columns) != ["sum", "count"]
    return list(table.columns) if is_wide else [label]


def _without_rejected(
    encoder: Any, asked: Mapping[Any, _Asked], answers: Any, mask: Expr
) -> dict[Any, list[Any]]:
    """Guards the values that the encoder raises for, and puts a harmless one in their place."""
    fitted = {name: _fitted_among(encoder, name, own) for name, own in asked.items()}
    harmless = {name: own[:1] for name, own in fitted.items()}
    found = {}
    for name, own in asked.items():
        values = [*own.known, *own.doubtful]
        is_rejected = np.zeros(len(values), bool)
        trusted = set(fitted[name])
        strangers = [n for n, value in enumerate(own.known) if value not in trusted]
        blanks = [[n] for n in range(len(own.known), len(values) - 1)]
        for group in filter(None, [strangers, *blanks, [len(values) - 1]]):
            try:
                answers({**harmless, name: [values[n] for n in group]})
            except ValueError:
                is_rejected[group] = True
        error = ValueError(f"{type(encoder).__name__} rejects this value of '{name}'")
        fail(mask & own.place.look_up(is_rejected, BOOL), error)
        found[name] = [harmless[name][0] if is_rejected[n] else v for n, v in enumerate(values)]
    return found


def _fitted_among(encoder: Any, label: Any, asked: _Asked) -> list[Any]:
    """Those of `asked.known` that were in training, and are not merely the encoder's own codes."""
    inner = getattr(encoder, "ordinal_encoder", None)
    is_by_code = inner is not None and type(encoder).__name__ != "CountEncoder"
    trained = set(_categories(inner if is_by_code else encoder, label))
    return [value for value in asked.known if value in trained] or asked.doubtful[-1:]


def _hashed(encoder: Any, frame: Frame, cells: Mapping[Any, Cell]) -> Frame:
    """Each value adds 1 to the column that its hash names."""
    counts = [const(0, INT)] * encoder.n_components
    for label, cell in cells.items():
        if cell.expr.dtype != OBJECT or (known := objects.options(cell.expr)) is None:
            raise Blocked(
                f"HashingEncoder hashes any value of '{label}', which a graph cannot",
                "Map the column to a stored list of strings first, or use another encoder.",
            )
        keys = pd.unique(np.array(known, object))
        marks = encoder.hash_chunk(encoder.hash_method, keys[:, np.newaxis], len(counts))
        place = objects.position(cell.expr, keys.tolist())
        counts = [n + place.look_up([*own, 0], INT) for n, own in zip(counts, marks.T, strict=True)]
    pairs = [(f"col_{number}", Cell(count, INT)) for number, count in enumerate(counts)]
    pairs += [pair for pair in frame.pairs() if pair[0] not in cells]
    dropped = encoder.invariant_cols if encoder.drop_invariant else ()
    return frame.with_pairs(pair for pair in pairs if pair[0] not in dropped)
