"""One row's moment or duration: how Python makes one, and its attributes."""

from __future__ import annotations

import datetime
import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import hooks
from mlflow_export.tracing.following.batch_values import BatchValue
from mlflow_export.tracing.following.rules import ANY_NAME, Method, attribute, function, method
from mlflow_export.tracing.following.state import current, decide, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    Scalar,
    blocked,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import objects, time_operators, time_parts, times
from mlflow_export.tracing.library.texts import stepped
from mlflow_export.tracing.library.time_reading import (
    CLOCK,
    assembled,
    parsed,
    read_one,
    to_datetime,
    to_timedelta,
)
from mlflow_export.tracing.symbols import calendars
from mlflow_export.tracing.symbols.expressions import (
    FALSE,
    INT,
    OBJECT,
    Expr,
    const,
)
from mlflow_export.tracing.symbols.times import ZERO, Time, from_value, from_values

_FIELDS = ("year", "month", "day", *CLOCK)


class OneTime(Accessor):
    """Its subject is known to be a moment or a duration, and not to be missing."""


class _IsoDate(NamedTuple):
    year: Any
    week: Any
    weekday: Any


def _duration(kind: Any, *args: Any, **amounts: Any) -> Any:
    if kind is pd.Timedelta and args:
        return to_timedelta(*args, **amounts)
    amounts |= dict(zip(("days", "seconds", "microseconds"), args, strict=False))
    real = really(kind, **dict.fromkeys(amounts, 1))
    total = times.like(Time(np.dtype("m8[us]")), real)
    for name, amount in amounts.items():
        number, period = objects.numeric(cell_of(amount).expr), pd.Timedelta(**{name: 1}).value
        fail(number.is_nan(), ValueError("cannot convert NaN to a duration"))
        total = total.plus(time_operators.periods(number, period, total.dtype))
    return Scalar(times.cell(times.in_range(replace(total, missing=FALSE))))


def _moment(kind: Any, *args: Any, **fields: Any) -> Any:
    if kind is pd.Timestamp and len(args) == 1 and not fields:
        return to_datetime(args[0])
    if len(args) > len(_FIELDS) or "tz" in fields:
        raise Blocked("A date is made with a zone or a fraction", "Call tz_localize afterwards.")
    given = dict(zip(_FIELDS, args, strict=False)) | fields
    numbers = _integers(given)
    real = really(kind, **dict.fromkeys(given, 1) | {"year": 2000})
    return Scalar(times.cell(times.like(_of_fields(numbers), real)))


def _integers(fields: dict[str, Any]) -> dict[str, Expr]:
    numbers = {name: objects.natural(cell_of(own).expr) for name, own in fields.items()}
    if set(fields) - set(_FIELDS) or any(own.dtype.kind not in "iu" for own in numbers.values()):
        raise Blocked("A date is made of what may not be integers", "Call int() on its parts.")
    return {name: own.cast(INT) for name, own in numbers.items()}


def _of_fields(numbers: dict[str, Expr]) -> Time:
    year, month, day, hour, minute, second = (numbers.get(name, ZERO) for name in _FIELDS)
    time, is_wrong = assembled(year, month, day)
    for own, end in ((hour, 24), (minute, 60), (second, 60)):
        is_wrong |= (own < 0) | (own >= end)
    fail(is_wrong, ValueError("a part of a date is out of range"))
    return replace(time, seconds=(hour * 3600 + minute * 60 + second).replace(is_wrong, 0))


for _kind in (pd.Timedelta, datetime.timedelta):
    function(_kind)(functools.partial(_duration, _kind))
for _kind in (pd.Timestamp, datetime.datetime, datetime.date):
    function(_kind)(functools.partial(_moment, _kind))


def _by_python(real: Any, family: type, value: Scalar, *layout: str) -> Any:
    def other(leaf: Expr) -> Time:
        if leaf.dtype != OBJECT:
            raise genuine(TypeError("a date is read from what is not a text"))
        time = parsed(leaf, layout[0] if layout else None)
        fail(time.missing, ValueError("a text is not a date"))
        if family is datetime.date:
            times.limit(stepped(leaf, {"op": "length"}) > 10, "A date has a time of day")
            time = replace(time.naive(), seconds=ZERO, nanoseconds=ZERO)
        elif any("%f" in own for own in layout):
            is_long = stepped(leaf, {"op": "search", "pattern": "[0-9]{7}"})
            times.limit(is_long, "A date has more than six digits in a row")
        return replace(time.floored(1000), dtype=np.dtype("M8[us]"), missing=FALSE, family=family)

    return read_one(value, lambda item: real(item, *layout), other)


_real: Any
for _real in (datetime.datetime.strptime, datetime.datetime.fromisoformat):
    function(_real)(functools.partial(_by_python, _real, datetime.datetime))
function(datetime.date.fromisoformat)(
    functools.partial(_by_python, datetime.date.fromisoformat, datetime.date)
)


def _settled(expr: Expr) -> Expr:
    """The one leaf that it is on this branch."""
    while expr.dtype == OBJECT and expr.op in ("Where", "box"):
        expr = expr.args[0] if expr.op == "box" else expr.args[1 if decide(expr.args[0]) else 2]
    if expr.op == "lookup" and expr.dtype == OBJECT:
        return _of_table(expr.args[0], expr.data)
    return const(pd.NaT) if expr.op == "time" and decide(Time.of(expr).missing) else expr


def _of_table(place: Expr, items: np.ndarray) -> Expr:
    """A branch is taken for each type of item."""
    types = [type(item) for item in items]
    *others, last = dict.fromkeys(types)
    kind = next((k for k in others if decide(place.look_up([t is k for t in types]))), last)
    first = items[types.index(kind)]
    alike = [item if type(item) is kind else first for item in items]
    if objects.kind_of(first) != "time":
        return place.look_up(alike, OBJECT)
    read = pd.Timestamp if from_value(first).is_moment else pd.Timedelta
    if (values := pd.Series(list(map(read, alike)))).dtype == OBJECT:
        raise Blocked("A table holds dates of several zones", "Convert them to one zone.")
    return times.like(from_values(place, values), first).expr


def _attribute(name: str, value: Scalar) -> Any:
    if "time" not in objects.kinds(value.cell.expr):
        return NotImplemented
    leaf = _settled(value.cell.expr)
    if leaf.op != "time":
        return hooks.attribute(scalar(Cell(leaf, leaf.dtype)), name)
    time = replace(Time.of(leaf), missing=FALSE)
    own = OneTime(Scalar(Cell(time.expr, time.dtype)))
    is_method = callable(really(getattr, times.example(time), name))
    return Method(own, name) if is_method else _ask(own, name)


@method(ANY_NAME, OneTime)
def _ask(own: OneTime, name: str, /, *args: Any, **kwargs: Any) -> Any:
    time = Time.of(own.subject.cell.expr)
    if name == "isocalendar":
        return _IsoDate(*(scalar(Cell(part, int)) for part in time_parts.iso_date(time)))
    if name in ("tz", "tzinfo"):
        if time.zone is None and decide(time.zoned):
            return BatchValue(blocked(Blocked("A text's own zone is used", "Pass utc=True.")))
        return time.zone
    if name == "replace":
        return Scalar(times.cell(_replaced(time, *args, **kwargs)))
    if name not in (*time_parts.PARTS, "timestamp"):
        raise Blocked(f"{type(times.example(time)).__name__}.{name} cannot be followed")
    return scalar(objects.by_python(time_parts.part(name, time, *args, **kwargs).expr))


def _replaced(time: Time, **changes: Any) -> Time:
    if "tzinfo" in changes:
        zone = changes.pop("tzinfo")
        time = time.naive() if zone is None else times.localized(time, zone)
    if not traced_in(fraction := changes.get("microsecond")) and fraction == 0:
        del changes["microsecond"]
        time = replace(time, nanoseconds=time.nanoseconds % 1000)
    if not changes:
        return time
    if not calendars.is_fixed(time.zone):
        raise Blocked("A part of a date in a zone is replaced", "Call tz_localize(None) first.")
    really(times.example(time).replace, **dict.fromkeys(changes, 1) | {"year": 2000})
    clock = (time.seconds // 3600, time.seconds // 60 % 60, time.seconds % 60)
    parts = dict(zip(_FIELDS, (*calendars.civil(time.days), *clock), strict=True))
    own = _of_fields(parts | _integers(changes))
    return replace(time, days=own.days, seconds=own.seconds)


def _unbound(real: Any, value: Scalar) -> Any:
    """On NaT it need not do what NaT's own method does."""
    leaf = _settled(value.cell.expr)
    if leaf.op == "const":
        return really(real, leaf.data)
    return current().call(_attribute(real.__name__, value))


for _owner in (datetime.date, pd.Timestamp):
    for _real in (_owner.toordinal, _owner.weekday, _owner.isoweekday):
        function(_real)(functools.partial(_unbound, _real))
function(pd.Timestamp.timestamp)(functools.partial(_unbound, pd.Timestamp.timestamp))
for _name in {*dir(pd.Timestamp), *dir(pd.Timedelta)}:
    if not _name.startswith("_"):
        attribute(_name, Scalar)(functools.partial(_attribute, _name))
