"""Looking values up in what was fitted: `map`, `replace`, `merge`, categories and dummies."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows, here
from mlflow_export.tracing.following.rules import attribute, function, method
from mlflow_export.tracing.following.state import current, really
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    Dummies,
    Frame,
    Rows,
    Series,
    cell_of,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.applying import map_function
from mlflow_export.tracing.library.broadcasting import is_masked
from mlflow_export.tracing.library.cleaning import by_column
from mlflow_export.tracing.library.lookups import joint_position
from mlflow_export.tracing.symbols.expressions import FLOAT, OBJECT, Expr, any_of

_STORE_CATEGORIES = (
    "Store the categories in fit(), and pass them as pd.CategoricalDtype(categories)."
)


def taken(place: Expr, values: pd.Series) -> Cell:
    """The item of `values` at `place`, and a missing one just past them."""
    column = pd.Series(values.array.take([*range(len(values)), -1], allow_fill=True))
    if is_masked(column.dtype):
        return Cell(place.look_up(column.to_numpy(float, na_value=np.nan)), column.dtype)
    if column.dtype.kind in "biuf":
        return Cell(place.look_up(column.to_numpy()), column.dtype)
    expr = place.look_up(column.tolist(), OBJECT)
    return objects.inferred(expr) if column.dtype.kind in "mM" else Cell(expr, column.dtype)


@method("map", Series)
def _map(series: Series, arg: Any = None, na_action: Any = None, func: Any = None) -> Any:
    table = arg if func is None else func
    if traced_in(table):
        raise OtherRows("The table that is mapped with")
    if isinstance(table, collections.defaultdict | collections.Counter):
        return map_function(series, table.__getitem__, na_action=na_action)
    if not isinstance(table, Mapping | pd.Series):
        return map_function(series, table, na_action=na_action)
    values = (
        table if isinstance(table, pd.Series) else pd.Series(table, dtype=None if table else float)
    )
    keys = [object() if na_action and objects.is_absent(key) else key for key in values.index]
    if not values.index.is_unique:
        raise Blocked("The table has a key twice", "Drop the duplicates in fit().")
    return series.holding(taken(objects.position(series.cell.expr, keys), values))


_ABSENT: Any = object()


@method("replace", Series, Frame)
def _replace(table: Any, to_replace: Any, value: Any = _ABSENT, regex: bool = False) -> Any:
    if regex or traced_in([to_replace, value]):
        raise Blocked("replace is given a pattern or a column", "Use str.replace, or mask.")
    if isinstance(table, Frame):
        is_nested = isinstance(to_replace, Mapping) and (
            value is not _ABSENT or any(isinstance(own, Mapping) for own in to_replace.values())
        )
        olds = to_replace if is_nested else dict.fromkeys(table.labels, to_replace)
        news = value if isinstance(value, Mapping) else dict.fromkeys(olds, value)
        pairs = {label: (olds[label], news[label]) for label in olds if label in news}
        return by_column(table, lambda series, pair: _replace(series, *pair), pairs)
    if value is _ABSENT:
        olds, news = list(dict(to_replace)), list(dict(to_replace).values())
    else:
        olds = list(to_replace) if pd.api.types.is_list_like(to_replace) else [to_replace]
        news = list(value) if pd.api.types.is_list_like(value) else [value] * len(olds)
    return table.holding(_replaced(table.cell, olds, news))


def _replaced(cell: Cell, olds: Sequence[Any], news: Sequence[Any]) -> Cell:
    expr = cell.expr
    if expr.dtype != OBJECT:
        held = {"bool"} if expr.dtype.kind == "b" else {"int", "float"}
        held |= {"nan", "na"} if expr.dtype.kind == "f" else set()
        result = cell
        for old, new in zip(olds, news, strict=True):
            if objects.kind_of(old) in held:
                found = expr.is_nan() if objects.is_absent(old) else _equal(expr, old)
                keeps_none = new is None or (new is pd.NA and not is_masked(cell.dtype))
                base = Cell(casts.as_objects(result), OBJECT) if keeps_none else result
                result = casts.put(found, cell_of(new), base)
        return result

    def known(item: Any) -> Any:
        place = objects.position(cell_of(item).expr, olds).data
        return news[place] if place < len(olds) else item

    def other(leaf: Expr) -> Expr:
        place = objects.position(leaf, olds)
        found = place.look_up([True] * len(olds) + [False])
        return leaf.cast(OBJECT).replace(found, place.look_up([*news, news[0]], OBJECT))

    result_expr = objects.each(expr, known, other) if olds else expr
    is_text = objects.kinds(result_expr) <= {"text", *objects.MISSING}
    keeps = is_text or not isinstance(cell.dtype, pd.StringDtype)
    return Cell(result_expr, cell.dtype if keeps else OBJECT)


def _equal(expr: Expr, number: Any) -> Expr:
    return (expr if expr.dtype.kind == "f" else expr.cast(FLOAT)).equals(number)


@method("merge", Frame)
@function(pd.merge)
def _merge(left: Any, right: Any, how: str = "inner", on: Any = None, **settings: Any) -> Frame:
    if traced_in(right) or not isinstance(left, Frame):
        raise OtherRows(
            "Merging with the batch", "Merge the batch, on the left, with a fitted table."
        )
    if (
        how != "left"
        or settings.get("left_index")
        or settings.get("sort")
        or settings.get("indicator")
    ):
        raise OtherRows(f"Which rows a merge with how='{how}' gives", "Use how='left', on columns.")
    right = pd.DataFrame(right)
    shared = on or [label for label in left.labels if label in right.columns]
    ours = np.atleast_1d(settings.get("left_on") or shared).tolist()
    theirs = np.atleast_1d(settings.get("right_on") or shared).tolist()
    if settings.get("right_index"):
        keys = right.index.to_frame()
    else:
        keys = right.reset_index()[theirs] if set(theirs) - set(right.columns) else right[theirs]
    if keys.duplicated().any():
        raise Blocked(
            "The fitted table has a key twice, which adds rows", "Drop the duplicates in fit()."
        )
    # pandas names the columns itself, on a frame that has one of the keys.
    sample = pd.DataFrame([[0] * len(left.labels)], columns=list(left.labels))
    for label, key in zip(ours, keys, strict=True):
        sample[label] = keys[key].iloc[:1].array
    labels = really(sample.merge, right.iloc[:1], how, on, **settings).columns
    exprs = [left.cells[left.labels.index(label)].expr for label in ours]
    if len(exprs) == 1:
        place = objects.position(exprs[0], keys.iloc[:, 0].tolist())
    else:
        place = joint_position(exprs, list(keys.itertuples(index=False, name=None)))
    same = (
        set()
        if settings.get("right_index")
        else {b for a, b in zip(ours, theirs, strict=True) if a == b}
    )
    added = [taken(place, right[label]) for label in right.columns if label not in same]
    if len(labels) != len(left.cells) + len(added):
        raise Blocked("This merge cannot be followed", "Merge on columns of the same names.")
    rows = left.rows if settings.get("right_index") else Rows(left.rows.mask, renumbered=True)
    return Frame(tuple(labels), (*left.cells, *added), rows, left.dummies)


@method("join", Frame)
def _join(
    left: Frame, other: Any, on: Any = None, how: str = "left", lsuffix: str = "", rsuffix: str = ""
) -> Any:
    if traced_in(other) and on is None and not lsuffix + rsuffix:
        return current().call(
            pd.concat, [left, *(other if isinstance(other, list) else [other])], axis=1
        )
    if on is None:
        raise OtherRows("Joining on the index", "Pass on= with a column.")
    return _merge(left, other, how, left_on=on, right_index=True, suffixes=(lsuffix, rsuffix))


class Categories(Accessor):
    pass


@attribute("cat", Series)
def _cat(series: Series) -> Categories:
    really(getattr, pd.Series([], dtype=series.cell.dtype), "cat")
    return Categories(series)


def _known_categories(own: Categories | Series) -> pd.Index:
    series = own.subject if isinstance(own, Categories) else own
    if series.cell.dtype.categories is None:
        raise OtherRows("Which categories there are", _STORE_CATEGORIES)
    return series.cell.dtype.categories


attribute("categories", Categories, Series)(_known_categories)


@attribute("codes", Categories)
def _codes(own: Categories) -> Series:
    categories, series = _known_categories(own), own.subject
    codes = pd.Categorical([*categories, None], categories).codes
    expr = objects.position(series.cell.expr, categories).look_up(codes)
    return Series(Cell(expr, codes.dtype), None, series.rows)


@attribute("codes", Series)
def _codes_of_categorical(series: Series) -> Any:
    return current().call(np.asarray, _codes(Categories(series)))


@method("set_categories", Categories)
def _set_categories(own: Categories, new_categories: Any, ordered: bool = False) -> Any:
    return casts.astype(own.subject, pd.CategoricalDtype(new_categories, ordered))


@method("add_categories", Categories)
def _add_categories(own: Categories, new_categories: Any) -> Any:
    if (dtype := own.subject.cell.dtype).categories is None:
        return own.subject
    wider = pd.Categorical([], dtype=dtype).add_categories(new_categories).dtype
    return casts.astype(own.subject, wider)


@function(pd.Categorical)
def _categorical(
    values: Any, categories: Any = None, ordered: bool = False, dtype: Any = None
) -> Any:
    series = values if isinstance(values, Series) else current().call(pd.Series, values)
    return casts.astype(series, dtype or pd.CategoricalDtype(categories, ordered))


@function(pd.factorize)
def _factorize(*args: Any, **kwargs: Any) -> Any:
    raise OtherRows("pd.factorize", _STORE_CATEGORIES)


@function(pd.get_dummies)
def _get_dummies(
    data: Any, prefix: Any = None, prefix_sep: str = "_", dummy_na: bool = False,
    columns: Any = None, drop_first: bool = False, dtype: Any = bool,
) -> Frame:  # fmt: skip
    if isinstance(data, Frame):
        if columns is None:
            columns = [label for label, cell in data.pairs() if cell.dtype.kind == "O"]
        kept = data.with_pairs(pair for pair in data.pairs() if pair[0] not in list(columns))
        if not isinstance(prefix, Mapping):
            names = (
                columns
                if prefix is None
                else [prefix] * len(columns)
                if isinstance(prefix, str)
                else prefix
            )
            prefix = dict(zip(columns, names, strict=True))
        sources = [(prefix[label], data.cells[data.labels.index(label)]) for label in columns]
    else:
        kept, sources = Frame((), (), data.rows), [(prefix, data.cell)]
    pairs, dummies = kept.pairs(), list(kept.dummies)
    for name, cell in sources:
        start = None if name is None else f"{name}{prefix_sep}"
        values = getattr(cell.dtype, "categories", None)
        if values is None:
            if drop_first:
                raise OtherRows("Which category drop_first drops", _STORE_CATEGORIES)
            error = OtherRows("Which columns get_dummies makes")
            advice = "Store the columns in fit(), and call reindex(columns=..., fill_value=0)."
            dummies.append(Dummies(start, cell, np.dtype(dtype or bool), here(error.what, advice)))
        for value in [*(() if values is None else values), *[np.nan] * dummy_na][drop_first:]:
            marks = objects.is_among(cell.expr, [value]).cast(dtype or bool)
            pairs.append((value if start is None else f"{start}{value}", Cell(marks, marks.dtype)))
    return replace(kept.with_pairs(pairs), dummies=tuple(dummies))


def dummy_named(frame: Frame, label: Any) -> Cell | None:
    """The column of that name, which `get_dummies` makes if a row of the batch has its value."""
    found = []
    for own in frame.dummies:
        if own.prefix is None:
            found.append((own, objects.is_among(own.source.expr, [label])))
        elif isinstance(label, str) and label.startswith(own.prefix):
            found.append((own, _is_written(own.source, label.removeprefix(own.prefix))))
    if not found:
        return None
    return Cell(any_of(marks for _, marks in found).cast(found[0][0].dtype), found[0][0].dtype)


def _is_written(cell: Cell, text: str) -> Expr:
    def other(leaf: Expr) -> Any:
        if leaf.dtype.kind != "f":
            return objects.is_among(casts.as_text(leaf), [text])
        number = float(pd.to_numeric(text, errors="coerce"))
        return str(number) == text and leaf.equals(number)

    known = lambda item: not objects.is_absent(item) and str(item) == text  # noqa: E731
    return objects.test(casts.as_objects(cell), known, other)
