"""The methods of `Series.str`, and those of one string."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.rules import attribute, method
from mlflow_export.tracing.following.state import assuming, fail, genuine
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    Frame,
    Scalar,
    Series,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.texts import Step, stepped
from mlflow_export.tracing.symbols.expressions import BOOL, OBJECT, Expr, any_of, const

Steps = Callable[..., Expr]
"""Takes what applies a step to the text, the text, and the method's own arguments."""
_TESTS = (
    "isdigit",
    "isdecimal",
    "isnumeric",
    "isalpha",
    "isalnum",
    "isspace",
    "islower",
    "isupper",
)
_PREDICATES = (*_TESTS, "contains", "startswith", "endswith", "match", "fullmatch")


class Strings(Accessor):
    pass


@dataclass(eq=False, repr=False)
class Pieces(Accessor):
    """The list that `split` gives, or a column of those."""

    separator: str | None
    most: int


def _affix(op: str) -> Steps:
    def test(do: Any, text: Expr, pat: Any) -> Expr:
        return any_of(do(text, op, text=own) for own in ([pat] if isinstance(pat, str) else pat))

    return test


def _matching(op: str) -> Steps:
    def test(
        do: Any, text: Expr, pat: Any, case: bool = True, flags: int = 0, regex: bool = True
    ) -> Expr:
        if not regex and not case:
            return do(do(text, "upper"), "contains", text=pat.upper())  # type: ignore[no-any-return]
        pat, flags = (
            (pat.pattern, pat.flags & ~re.U) if isinstance(pat, re.Pattern) else (pat, flags)
        )
        if (
            op == "search"
            and case
            and not flags
            and (not regex or re.fullmatch(r"[\w @,:/-]*", pat))
        ):
            return do(text, "contains", text=pat)  # type: ignore[no-any-return]
        return do(text, op, pattern=pat, flags=int(flags | (0 if case else re.I)))  # type: ignore[no-any-return]

    return test


def _replace(do: Any, text: Expr, pat: str, repl: str, regex: bool = False) -> Any:
    if regex and "\\" in repl:
        raise Blocked("A replacement refers to a group", "Use split or a slice.")
    if regex and not re.fullmatch(r"[\w @,:/-]+", pat):
        return do(text, "replace_pattern", pattern=pat, new=repl)
    return do(text, "replace", old=pat, new=repl)


def _item(do: Any, text: Expr, i: Any) -> Any:
    if not isinstance(i, slice):
        beyond = do(text, "length") < (i + 1 if i >= 0 else -i)
        return do(text, "slice", start=i, stop=i + 1 or None).replace(beyond, float("nan"))
    if i.step not in (None, 1):
        raise Blocked("A slice of a string has a step")
    return do(text, "slice", start=i.start, stop=i.stop)


def _plain(op: str, argument: str | None = None) -> Steps:
    return lambda do, text, *own: do(text, op, **dict(zip([argument], own, strict=False)))


_STEPS: dict[str, Steps] = {
    **{op: _plain(op) for op in ("lower", "upper", "title", "capitalize", "casefold", *_TESTS)},
    **{op: _plain(op, "chars") for op in ("strip", "lstrip", "rstrip")},
    **{op: _plain(op, "text") for op in ("removeprefix", "removesuffix", "count")},
    **{"len": _plain("length"), "zfill": _plain("zfill", "width"), "replace": _replace},
    **{"startswith": _affix("starts_with"), "endswith": _affix("ends_with")},
    **{"contains": _matching("search"), "match": _matching("match")},
    **{"fullmatch": _matching("fullmatch"), "get": _item, "__getitem__": _item},
    "slice": lambda do, text, start=None, stop=None: _item(do, text, slice(start, stop)),
}


def _doing(engine: str | None) -> Any:
    return lambda leaf, op, /, **step: stepped(leaf, {"op": op, "engine": engine, **step})


def _of_text(name: str, engine: str | None, leaf: Expr, *args: Any, **kwargs: Any) -> Expr:
    if name not in _STEPS:
        raise Blocked(f"The string method {name} cannot be followed")
    if name == "count" and engine is None and args[0] != re.escape(args[0]).replace("\\ ", " "):
        raise Blocked("A pattern is counted", "Count a plain text, or use str.contains.")
    return _STEPS[name](_doing(engine), leaf, *args, **kwargs)


@attribute("str", Series)
def _strings(series: Series) -> Strings:
    if series.cell.expr.dtype != OBJECT:
        raise genuine(AttributeError("Can only use .str accessor with string values"))
    return Strings(series)


@method(rules.ANY_NAME, Strings)
def _of_column(strings: Strings, name: str, /, *args: Any, **kwargs: Any) -> Any:
    series: Series = strings.subject
    if traced_in([args, kwargs]):
        raise Blocked(f"str.{name} is given a column or a param")
    dtype = series.cell.dtype if isinstance(series.cell.dtype, pd.StringDtype) else OBJECT

    def known(item: Any) -> Any:
        own = dtype if isinstance(item, str | float) or item is pd.NA else OBJECT
        return getattr(pd.Series([item, "a"], dtype=own).str, name)(*args, **kwargs).iloc[0]

    def other(leaf: Expr) -> Any:
        own = {key: value for key, value in kwargs.items() if key != "na"}
        return _of_text(name, None, leaf, *args, **own) if leaf.dtype == OBJECT else known(1)

    with assuming(series.rows.mask):
        expr = objects.each(series.cell.expr, known, other)
    return series.holding(_column(expr, name in _PREDICATES, dtype))


def _column(expr: Expr, is_test: bool, dtype: Any) -> Cell:
    """A test gives None for None, in a batch that then has objects; any other has truth values."""
    if getattr(dtype, "na_value", None) is pd.NA and "text" not in objects.kinds(expr):
        return Cell(objects.unboxed(expr, float), pd.BooleanDtype() if is_test else pd.Int64Dtype())
    if is_test:
        return Cell(
            objects.natural(expr),
            BOOL if dtype != OBJECT or objects.kinds(expr) == {"bool"} else OBJECT,
        )
    return Cell(expr, dtype) if "text" in objects.kinds(expr) else objects.inferred(expr)


@method("cat", Strings)
def _cat(strings: Strings, others: Any, sep: str = "") -> Any:
    joined = strings.subject
    for other in others if isinstance(others, list) else [others]:
        joined = joined + sep + other
    return strings.subject.holding(joined.cell)


@method("split", Strings)
def _split_column(
    strings: Strings, pat: str | None = None, n: int = -1, expand: bool = False
) -> Any:
    if pat is not None and len(pat) > 1 and pat != re.escape(pat).replace("\\ ", " "):
        raise Blocked("A string is split at a pattern", "Split it at a plain text.")
    pieces = Pieces(strings.subject, pat, n if n > 0 else -1)
    if not expand:
        return pieces
    if n <= 0:
        raise Blocked(
            "The columns of split depend on the other rows", "Use .str.split(...).str[0]."
        )
    cells = tuple(_piece(pieces, index).cell for index in range(n + 1))
    return Frame(tuple(range(n + 1)), cells, strings.subject.rows)


@attribute("str", Pieces)
def _of_pieces(pieces: Pieces) -> Pieces:
    return pieces


def _from_pieces(pieces: Pieces, step: Step, real: Callable[[list[str]], Any]) -> Any:
    subject, own = pieces.subject, {"separator": pieces.separator, "most": pieces.most}

    def known(item: Any) -> Any:
        try:
            return real(item.split(*own.values())) if isinstance(item, str) else item
        except IndexError:
            return float("nan")

    engine = "python" if isinstance(subject, Scalar) else None
    expr = objects.each(
        subject.cell.expr, known, lambda t: stepped(t, {**step, **own, "engine": engine})
    )
    if isinstance(subject, Series):
        return subject.holding(
            Cell(expr, OBJECT) if step["op"] == "piece" else objects.inferred(expr)
        )
    return expr


@method("get __getitem__", Pieces)
def _piece(pieces: Pieces, index: int) -> Any:
    found = _from_pieces(pieces, {"op": "piece", "index": int(index)}, lambda own: own[index])
    if not isinstance(found, Expr):
        return found
    fail(objects.missing(found), IndexError("list index out of range"))
    return scalar(Cell(found, OBJECT))


@method("len __len__", Pieces)
def _count_pieces(pieces: Pieces) -> Any:
    found = _from_pieces(pieces, {"op": "pieces"}, len)
    return scalar(objects.by_python(objects.numeric(found))) if isinstance(found, Expr) else found


def of_value(value: Scalar, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method of `str`, on one row's value."""

    def other(leaf: Expr) -> Any:
        if leaf.dtype != OBJECT:
            return objects.each(const(1.5), lambda number: getattr(number, name), other)
        result = _of_text(name, "python", leaf, *args, **kwargs)
        if name == "__getitem__":
            fail(objects.missing(result), IndexError("string index out of range"))
        return result

    known = lambda item: getattr(item, name)(*args, **kwargs)  # noqa: E731
    return scalar(objects.by_python(objects.each(value.cell.expr, known, other)))


@method("split", Scalar)
def _split(value: Scalar, sep: str | None = None, maxsplit: int = -1) -> Pieces:
    is_text = objects.test(
        value.cell.expr, lambda item: isinstance(item, str), lambda t: t.dtype == OBJECT
    )
    fail(~is_text, AttributeError("the value has no attribute 'split'"))
    return Pieces(value, sep, maxsplit)


for _name in [
    name for name in (*dir(str), "__getitem__") if name[0] != "_" or name == "__getitem__"
]:
    if _name != "split":
        method(_name, Scalar)(lambda value, *a, _own=_name, **k: of_value(value, _own, *a, **k))


def holds(value: Scalar, part: str) -> Any:
    found = objects.each(
        value.cell.expr,
        lambda item: part in item,
        lambda leaf: (
            _doing("python")(leaf, "contains", text=part)
            if leaf.dtype == OBJECT
            else objects.each(const(1.5), lambda number: part in number, id)
        ),
    )
    return scalar(objects.by_python(found))


def length(value: Scalar) -> Any:
    found = objects.each(
        value.cell.expr,
        len,
        lambda leaf: (
            stepped(leaf, {"op": "length"})
            if leaf.dtype == OBJECT
            else objects.each(const(1.5), len, id)
        ),
    )
    return scalar(objects.by_python(found))


@method("join", str)
def _join(separator: str, parts: Any) -> Any:
    if not isinstance(parts, list | tuple):
        raise Blocked("The values of all rows are joined into one text")
    return functools.reduce(lambda joined, part: joined + separator + part, parts)


def _found(op: str, pattern: Any, value: Scalar, flags: int = 0) -> Any:
    """True for a match, whose groups are not followed; else None."""
    compiled = re.compile(pattern, flags)

    def other(leaf: Expr) -> Expr:
        return _matching(op)(_doing("python"), leaf, compiled)

    matches = objects.test(value.cell.expr, lambda item: bool(getattr(compiled, op)(item)), other)
    return Match(value) if Scalar(Cell(matches, bool)) else None


class Match(Accessor):
    def __bool__(self) -> bool:
        return True


def _substituted(pattern: Any, repl: str, value: Scalar) -> Any:
    compiled = re.compile(pattern)
    if compiled.flags & ~re.U:
        raise Blocked("A replacement has flags")
    expr = objects.each(
        value.cell.expr,
        lambda item: compiled.sub(repl, item),
        lambda leaf: _replace(_doing("python"), leaf, compiled.pattern, repl, regex=True),
    )
    return scalar(Cell(expr, OBJECT))


for _name in ("search", "match", "fullmatch"):
    rules.function(getattr(re, _name))(method(_name, re.Pattern)(functools.partial(_found, _name)))
rules.function(re.sub)(method("sub", re.Pattern)(_substituted))
