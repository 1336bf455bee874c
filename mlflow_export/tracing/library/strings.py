"""The methods of `Series.str`, and those of one string."""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.rules import Method, attribute, method
from mlflow_export.tracing.following.state import assuming, current, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    Frame,
    Scalar,
    Series,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import matching, objects, records
from mlflow_export.tracing.library.texts import PYTHON, do
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, OBJECT, Expr, any_of, const

Steps = Callable[..., Expr]
"""Takes a leaf, the engine, and the method's own arguments."""
TESTS = ("isdigit", "isdecimal", "isnumeric", "isalpha", "isalnum", "isspace", "islower", "isupper")
_PREDICATES = (*TESTS, "contains", "startswith", "endswith", "match", "fullmatch")
_COUNTS = ("len", "count", "find")


class Strings(Accessor):
    pass


def _affix(op: str, text: Expr, engine: str | None, pat: Any) -> Expr:
    return any_of(do(text, op, text=own) for own in ([pat] if isinstance(pat, str) else pat))


def _matches(
    how: str, text: Expr, engine: str | None, pat: Any, case: Any = True, flags: int = 0,
    regex: bool = True,
) -> Expr:  # fmt: skip
    if regex:
        return matching.matches(how, text, engine, *matching.parts_of(pat, flags, case))
    if case:
        return do(text, "contains", text=pat)
    return do(do(text, "upper", engine=engine), "contains", text=pat.upper())


def _replace(
    text: Expr, engine: str | None, pat: Any, repl: Any, n: int = -1, case: Any = None,
    flags: int = 0, regex: bool = False,
) -> Expr:  # fmt: skip
    if n >= 0:
        raise Blocked("Only the first matches are replaced", "Replace them all.")
    if not regex and case is not False:
        return do(text, "replace", old=pat, new=repl)
    pattern, flags = matching.parts_of(pat if regex else re.escape(pat), flags, case)
    return matching.replaced(text, engine, pattern, flags, repl)


def _count(text: Expr, engine: str | None, pat: Any, flags: int = 0) -> Expr:
    if engine == PYTHON and flags:
        raise Blocked("str.count is given a start", "Slice the string first.")
    pattern = re.escape(pat) if engine == PYTHON else pat
    return matching.counted(text, engine, *matching.parts_of(pattern, flags))


def _item(text: Expr, engine: str | None, i: Any) -> Expr:
    if not isinstance(i, slice):
        beyond = do(text, "length") < (i + 1 if i >= 0 else -i)
        return do(text, "slice", start=i, stop=i + 1 or None).replace(beyond, np.nan)
    if i.step not in (None, 1):
        raise Blocked("A slice of a string has a step")
    return do(text, "slice", start=i.start, stop=i.stop)


def _slice(
    text: Expr, engine: str | None, start: Any = None, stop: Any = None, step: Any = None
) -> Expr:
    return _item(text, engine, slice(start, stop, step))


def _extract(text: Expr, engine: str | None, pat: Any, flags: int = 0, expand: Any = False) -> Expr:
    return matching.first_group(text, *matching.parts_of(pat, flags))


def _plain(op: str, *names: str) -> Steps:
    """`names` are the step's for the method's arguments."""

    def steps(text: Expr, engine: str | None, *args: Any, **kwargs: Any) -> Expr:
        settings = dict(zip(names, (*args, *kwargs.values()), strict=False))
        return do(text, op, engine=engine, **settings)

    return steps


_STEPS: dict[str, Steps] = {
    **{op: _plain(op) for op in ("lower", "upper", "title", "capitalize", "casefold", *TESTS)},
    **{op: _plain(op, "chars") for op in ("strip", "lstrip", "rstrip")},
    **{op: _plain(op, "text") for op in ("removeprefix", "removesuffix")},
    **{how: functools.partial(_matches, how) for how in ("match", "fullmatch")},
    **{"get": _item, "__getitem__": _item, "slice": _slice, "extract": _extract},
    **{"len": _plain("length"), "zfill": _plain("zfill", "width")},
    **{"replace": _replace, "count": _count},
    "contains": functools.partial(_matches, "search"),
    "startswith": functools.partial(_affix, "starts_with"),
    "endswith": functools.partial(_affix, "ends_with"),
    "find": lambda text, engine, sub: matching.found_at(text, sub),
}


def _of_text(name: str, leaf: Expr, engine: str | None, /, *args: Any, **kwargs: Any) -> Expr:
    if name not in _STEPS:
        raise Blocked(f"The string method {name} cannot be followed")
    return _STEPS[name](leaf, engine, *args, **kwargs)


@attribute("str", Series)
def _strings(series: Series) -> Strings:
    if series.cell.expr.dtype != OBJECT:
        raise genuine(AttributeError("Can only use .str accessor with string values"))
    return Strings(series)


def real_column(items: list[Any], dtype: Any) -> pd.Series:
    """Of `dtype`, unless only objects can hold the items. It ends with one more string."""
    fits = all(isinstance(item, str) or objects.kind_of(item) in ("nan", "na") for item in items)
    if isinstance(dtype, pd.CategoricalDtype) and fits:
        return pd.Series([*items, "a"], dtype="category")
    is_text = fits and isinstance(dtype, pd.StringDtype)
    return pd.Series([*items, "a"], dtype=dtype if is_text else OBJECT)


@method(rules.ANY_NAME, Strings)
def _of_column(strings: Strings, name: str, /, *args: Any, **kwargs: Any) -> Any:
    series: Series = strings.subject
    expr, dtype = series.cell.expr, series.cell.dtype
    if traced_in([args, kwargs]):
        raise Blocked(f"str.{name} is given a column or a param")
    if records.is_packed(expr) and name in ("get", "__getitem__", "len"):
        function = len if name == "len" else operator.getitem
        return current().call(Method(series, "apply"), function, args=args)

    def real(items: list[Any]) -> list[Any]:
        result = getattr(real_column(items, dtype).str, name)(*args, **kwargs)
        if not isinstance(result, pd.Series) or isinstance(result.iloc[-1], list | tuple):
            raise Blocked(f"The string method {name} cannot be followed")
        return list(result.tolist())

    tables = (objects.options(leaf) or () for leaf in objects.leaves(expr))
    words = list({item: None for table in tables for item in table if isinstance(item, str)})
    answers = dict(zip(words, really(real, words), strict=False))
    given = inspect.signature(getattr(pd.Series.str, name)).bind(None, *args, **kwargs).arguments
    named = {key: value for key, value in given.items() if key not in ("self", "na")}

    def known(item: Any) -> Any:
        return answers[item] if isinstance(item, str) else real([item])[0]

    def other(leaf: Expr) -> Any:
        if leaf.dtype != OBJECT:
            return known(1)
        if name == "__getitem__":
            return _item(leaf, None, *args)
        return _of_text(name, leaf, None, **named)

    with assuming(series.rows.mask):
        return series.holding(_column(objects.each(expr, known, other), name, dtype))


def _column(expr: Expr, name: str, dtype: Any) -> Cell:
    """A test gives None for None, in a batch that then has objects; any other has truth values."""
    is_text = name not in (*_PREDICATES, *_COUNTS) and objects.kinds(expr) != {"bool"}
    if is_text:
        return Cell(expr, dtype if isinstance(dtype, pd.StringDtype) else OBJECT)
    if getattr(dtype, "na_value", None) is pd.NA:
        nullable = pd.Int64Dtype() if name in _COUNTS else pd.BooleanDtype()
        return Cell(objects.unboxed(expr, FLOAT), nullable)
    if name in _COUNTS:
        return objects.inferred(expr)
    if objects.kinds(expr) == {"bool"}:
        return Cell(objects.natural(expr), BOOL)
    return Cell(expr, OBJECT if "nan" in objects.kinds(expr) else BOOL)


@method("extract", Strings)
def _extract_column(strings: Strings, pat: Any, flags: int = 0, expand: bool = True) -> Any:
    compiled = really(re.compile, pat, flags)
    if compiled.groups != 1:
        raise Blocked("str.extract has several groups", "Extract one at a time.")
    found = _of_column(strings, "extract", pat, flags, expand=False)
    name = next(iter(compiled.groupindex), None)
    if expand:
        return Frame((name or 0,), (found.cell,), found.rows)
    return Series(found.cell, name or found.label, found.rows)


@method("replace", Strings)
def _replace_column(strings: Strings, pat: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(pat, dict):
        return _of_column(strings, "replace", pat, *args, **kwargs)
    for old, new in pat.items():
        strings = Strings(_of_column(strings, "replace", old, new, **kwargs))
    return strings.subject


@method("cat", Strings)
def _cat(strings: Strings, others: Any, sep: str | None = None, na_rep: Any = None) -> Any:
    if isinstance(others, Frame):
        others = [Series(cell, None, others.rows) for cell in others.cells]
    columns = [strings.subject, *(others if isinstance(others, list) else [others])]
    if na_rep is not None:
        columns = [current().call(Method(own, "fillna"), na_rep) for own in columns]
    joined = functools.reduce(lambda first, second: first + (sep or "") + second, columns)
    return strings.subject.holding(joined.cell)


def on_value(value: Scalar, real: Callable[[Any], Any], of_text: Callable[[Expr], Any]) -> Any:
    """What `real`, which raises for a number, makes of one row's value."""

    def other(leaf: Expr) -> Any:
        return of_text(leaf) if leaf.dtype == OBJECT else objects.each(const(1.5), real, id)

    return scalar(objects.by_python(objects.each(value.cell.expr, real, other)))


def _of_value(name: str, value: Scalar, /, *args: Any, **kwargs: Any) -> Any:
    """A method of `str`, on one row's value."""
    if traced_in([args, kwargs]):
        raise Blocked(f"str.{name} is given a value of the row", "Pass it a constant.")

    def of_text(leaf: Expr) -> Expr:
        result = _of_text(name, leaf, PYTHON, *args, **kwargs)
        if name != "__getitem__":
            return result
        fail(objects.missing(result), IndexError("string index out of range"))
        return objects.present(result)

    if name == "__getitem__":
        return on_value(value, lambda item: item[args[0]], of_text)
    return on_value(value, lambda item: getattr(item, name)(*args, **kwargs), of_text)


for _name in {*dir(str)} - {"split", "rsplit", "partition"}:
    if not _name.startswith("_") or _name == "__getitem__":
        method(_name, Scalar)(functools.partial(_of_value, _name))


def holds(value: Scalar, part: str) -> Any:
    return on_value(value, lambda item: part in item, lambda text: do(text, "contains", text=part))


def length(value: Scalar) -> Any:
    return on_value(value, len, lambda text: do(text, "length"))
