"""Categories and dummies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows, here
from mlflow_export.tracing.following.rules import attribute, function, method
from mlflow_export.tracing.following.state import current, fail, really
from mlflow_export.tracing.following.values import (
    WHOLE,
    Accessor,
    Cell,
    Dummies,
    Frame,
    Series,
)
from mlflow_export.tracing.library import casts, objects, pieces
from mlflow_export.tracing.library.broadcasting import is_masked
from mlflow_export.tracing.symbols.expressions import OBJECT, Expr, any_of

_STORE_CATEGORIES = (
    "Store the categories in fit(), and pass them as pd.CategoricalDtype(categories)."
)


def taken(place: Expr, values: pd.Series) -> Cell:
    """The item of `values` at `place`, and a missing one just past them."""
    column = pd.Series(values.array.take([*range(len(values)), -1], allow_fill=True))
    if is_masked(column.dtype):
        return Cell(place.look_up(column.to_numpy(float, na_value=np.nan)), column.dtype)
    if column.dtype.kind in "biuf":
        dtype = WHOLE if values.dtype.kind in "iu" else column.dtype
        return Cell(place.look_up(column.to_numpy()), dtype)
    expr = place.look_up(column.tolist(), OBJECT)
    return objects.inferred(expr) if column.dtype.kind in "mM" else Cell(expr, column.dtype)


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


@method("rename_categories", Categories)
def _rename_categories(own: Categories, new_categories: Any) -> Any:
    if callable(new_categories):
        raise Blocked("Categories are renamed by a function", "Pass a dict.")
    place = objects.position(own.subject.cell.expr, _known_categories(own))
    empty = pd.Categorical([], dtype=own.subject.cell.dtype)
    dtype = really(empty.rename_categories, new_categories).dtype
    return own.subject.holding(casts.categorical(place, dtype))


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
            names = [prefix] * len(columns) if isinstance(prefix, str) else prefix or columns
            prefix = dict(zip(columns, names, strict=True))
        sources = [(prefix[label], data.cells[data.labels.index(label)]) for label in columns]
    else:
        kept, sources = Frame((), (), data.rows), [(prefix, data.cell)]
    pairs, dummies = kept.pairs(), list(kept.dummies)
    for name, cell in sources:
        start = None if name is None else f"{name}{prefix_sep}"
        values = getattr(cell.dtype, "categories", None)
        if dummy_na and cell.dtype.kind in "iu":  # beside NaN, pandas names its values as floats
            cell = casts.cast(cell, float, by_pandas=True)
        if values is None:
            if drop_first:
                raise OtherRows("Which category drop_first drops", _STORE_CATEGORIES)
            error = OtherRows("Which columns get_dummies makes")
            advice = "Store the columns in fit(), and call reindex(columns=..., fill_value=0)."
            dummies.append(Dummies(start, cell, np.dtype(dtype or bool), here(error.what, advice)))
        for value in [*(() if values is None else values), *[np.nan] * dummy_na][drop_first:]:
            marks = objects.is_among(cell.expr, [value]).cast(dtype or bool)
            pairs.append((value if start is None else f"{start}{value}", Cell(marks, marks.dtype)))
    result = replace(kept.with_pairs(pairs), dummies=tuple(dummies))
    # The text "nan" gives a second column of the name that `dummy_na` gives.
    for label in filter(lambda label: isinstance(label, str), result.labels):
        if (twin := dummy_named(result, label)) is not None:
            what = f"get_dummies makes a second column '{label}'"
            fail(twin.expr.cast(bool) & result.rows.mask, ValueError(what))
    return result


def dummy_named(frame: Frame, label: Any) -> Cell | None:
    """The column of that name, which `get_dummies` makes if a row of the batch has its value."""
    found = []
    for own in frame.dummies:
        if isinstance(split := own.source.dtype, pieces.Split):
            found.append((own, pieces.has_tag(split, label)))
        elif own.prefix is None:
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

    def known(item: Any) -> bool:
        return not objects.is_absent(item) and str(item) == text

    return objects.test(casts.as_objects(cell), known, other)
