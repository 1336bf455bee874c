"""The steps `number` and `date`. An automaton judges a text's form, and arithmetic reads it."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.text import automata
from mlflow_export.graphs.onnx.text.forms.texts import Texts, count, running
from mlflow_export.graphs.onnx.text.patterns import matcher
from mlflow_export.runtime import dates
from mlflow_export.runtime.dates import MISSING, NO_DATE, READ, UNKNOWN
from mlflow_export.runtime.recipes import NUMBER, Step

LETTERS = "0123456789+-.:eEiIZ"
"""Those that the arithmetic tells apart, beside a format's own."""
Parts = dict[str, Tensor]

_ASCII_CASELESS = re.ASCII | re.IGNORECASE
_MOST_DIGITS = 18
_POWERS = 10 ** np.arange(_MOST_DIGITS + 1)
_DAYS_IN_MONTH = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0)
_DAYS_BEFORE_MONTH = np.cumsum([0, *_DAYS_IN_MONTH[:-1]])


def form_of(step: Step) -> Mapping[str, Any]:
    return _number_form() if step["op"] == "number" else _date_form(step["format"])


@functools.cache
def _number_form() -> Mapping[str, Any]:
    return automata.tables([matcher(NUMBER, _ASCII_CASELESS)])


@functools.cache
def _date_form(form: str | None) -> Mapping[str, Any]:
    """The status that `runtime.dates` gives, but READ for any text with the fields of a date."""
    clock, names = "|".join(dates.CLOCK_WORDS), "|".join(dates.NAME_STARTS)
    if form is None:
        fields = dates.ISO.pattern
        doubtful = rf"[0-9\x80-\U0010ffff]|(^|[^a-z])(({clock})([^a-z]|\Z)|{names})"
    else:
        fields, gap = _greedy(form), r"[0-9\t-\r\x1c- ]*"
        own = re.sub(f"%.|{gap}", "", form)
        doubtful = (
            rf"[\x80-\U0010ffff]|^-|^((?-i:{clock})|{gap}{gap.join(map(re.escape, own))}{gap})\Z"
        )
    machines = [
        matcher("|".join(dates.MISSING_TEXTS)),
        matcher(fields, re.ASCII),
        matcher(doubtful, _ASCII_CASELESS, "search"),
    ]

    def status(is_missing: int, has_fields: int, may_be: int) -> int:
        return MISSING if is_missing else READ if has_fields else UNKNOWN if may_be else NO_DATE

    return automata.tables(machines, status)


def _greedy(form: str) -> str:
    """A pattern in which each field takes all the digits that it may, as one run of them does."""

    def digits(run: re.Match[str]) -> str:
        *first, last = (dates.FIELD_DIGITS[field] for field in run[0][1::2])
        before = sum(most for _, most in first)
        return f"[0-9]{{{before + last[0]},{before + last[1]}}}"

    return re.sub("(%.)+", digits, re.escape(form))


def number(texts: Texts, step: Step) -> Tensor:
    """The nearest float64 for up to 15 digits and a power of ten up to 22; else one next to it."""
    values, is_digit = _digit_values(texts), texts.among("0123456789")
    in_exponent, is_minus = running(texts.among("eE")) > 0, texts.among("-")
    in_mantissa = is_digit & ~in_exponent
    rank = running(in_mantissa & (running(in_mantissa & (values > 0)) > 0))
    kept = in_mantissa & (rank < _MOST_DIGITS + 1)
    exponent = _whole(values, is_digit & in_exponent, 5)
    exponent = exponent.replace(count(is_minus & in_exponent) > 0, -exponent)
    exponent += count(in_mantissa & ~kept) - count(in_mantissa & (running(texts.among(".")) > 0))
    result = _whole(values, kept, _MOST_DIGITS).cast(np.float64)
    powers = [float(f"1e{power}") for power in range(301)]
    for part in (exponent.clip(-300, 300), (exponent - exponent.clip(-300, 300)).clip(-300, 300)):
        result = result * part.clip(0, 300).look_up(powers) / (-part).clip(0, 300).look_up(powers)
    result = result.replace(count(texts.among("iI")) > 0, np.inf)
    result *= 1 - (count(is_minus & ~in_exponent) * 2).cast(np.float64)
    return result.replace(texts.verdict(form_of(step)).equals(0), np.nan)


def _digit_values(texts: Texts) -> Tensor:
    return texts.each(lambda character: max("0123456789".find(character), 0), 0)


def _whole(values: Tensor, flags: Tensor, most: int) -> Tensor:
    """The number that the flagged digits make. None is worth more than 10^`most` times itself."""
    worth = (running(flags, reverse=True) - 1).clip(0, most).look_up(_POWERS)
    return (values * worth).replace(~flags, 0).apply("CumSum", 1).take([-1])


class _Cursor:
    """Reads the fields of texts whose form is known to be right."""

    def __init__(self, texts: Texts) -> None:
        self._texts, self._values = texts, _digit_values(texts)
        self._is_digit = texts.among("0123456789")
        self.place = texts.length * 0

    def digits(self, most: int, wanted: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A field's value, and its number of digits. Where it is not `wanted`, both are 0."""
        places = self.place + np.arange(most)
        flags = running(~self._texts.at(self._is_digit, places)).equals(0)
        flags = flags if wanted is None else flags & wanted
        self.place += (size := count(flags))
        return _whole(self._texts.at(self._values, places), flags, most), size

    def skip(self, characters: str) -> Tensor:
        """Go past one of `characters`, in the rows that have one next."""
        found = self._texts.at(self._texts.among(characters), self.place)
        self.place += found.cast(np.int64)
        return found


def date_of_text(texts: Texts, step: Step) -> Parts:
    cursor, form = _Cursor(texts), step["format"]
    fields = _iso_fields(cursor, texts) if form is None else _format_fields(cursor, form)
    year, month, day, hour, minute, second = (fields[name] for name in "YmdHMS")
    is_fine = fields["f digits"] > 6
    first, last = (
        (year * 0 + usual).replace(is_fine, narrow)
        for usual, narrow in zip(step["years"], dates.NANOSECOND_YEARS, strict=True)
    )
    is_odd = (year < first) | (year > last) | (hour > 23) | (minute > 59) | (second > 59)
    status = is_odd.cast(np.int64) * UNKNOWN
    if form is None:
        otherwise: Any = (year * 0 + NO_DATE).replace(_exists(year, day, month), UNKNOWN)
    else:
        otherwise = UNKNOWN if re.search("%.%", form) else NO_DATE
    status = status.replace(~_exists(year, month, day), otherwise)
    verdict = texts.verdict(form_of(step))
    before = year - 1
    days = before * 365 + before / 4 - before / 100 + before / 400 - 719_163 + day
    days += month.clip(0, 13).look_up(_DAYS_BEFORE_MONTH) + (_is_leap(year) & (month > 2))
    seconds = hour * 3600 + minute * 60 + second - (fields["offset"] if step["utc"] else 0)
    days, second = _divided(days * 86_400 + seconds, 86_400)
    nanosecond = fields["f"] * (9 - fields["f digits"]).look_up(_POWERS)
    status = verdict.replace(verdict.equals(READ), status)
    return _parts(status, days, second, nanosecond, fields["zoned"], fields["offset"])


def _iso_fields(cursor: _Cursor, texts: Texts) -> Parts:
    fields = {}
    for name, size in zip("YmdHM", (4, 2, 2, 2, 2), strict=True):
        cursor.place += int(name != "Y")
        fields[name] = cursor.digits(size)[0]
    fields["S"] = cursor.digits(2, cursor.skip(":"))[0]
    fields["f"], fields["f digits"] = cursor.digits(9, cursor.skip("."))
    fields["zoned"] = (cursor.place < texts.length).cast(np.int64)
    is_west, _ = cursor.skip("-"), cursor.skip("+")
    hours, _ = cursor.digits(2)[0], cursor.skip(":")
    offset = hours * 3600 + cursor.digits(2)[0] * 60
    return fields | {"offset": offset.replace(is_west, -offset)}


def _format_fields(cursor: _Cursor, form: str) -> Parts:
    zero = cursor.place
    fields = dict.fromkeys(("H", "M", "S", "f", "f digits", "zoned", "offset"), zero)
    fields |= {"Y": zero + 1900, "m": zero + 1, "d": zero + 1}
    for field, _ in re.findall("%(.)|(.)", form, re.DOTALL):
        if field:
            fields[field], fields[f"{field} digits"] = cursor.digits(dates.FIELD_DIGITS[field][1])
        else:
            cursor.place += 1
    if "y" in fields:
        fields["Y"] = fields["y"] + 1900 + (fields["y"] < 69).cast(np.int64) * 100
    return fields


def _is_leap(year: Tensor) -> Tensor:
    by_4, by_100, by_400 = (year.apply("Mod", period).equals(0) for period in (4, 100, 400))
    return (by_4 & ~by_100) | by_400


def _exists(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    last = month.clip(0, 13).look_up(_DAYS_IN_MONTH) + (_is_leap(year) & month.equals(2))
    return (day > 0) & (last >= day)


def date_of_count(ticks: Tensor, unit: str) -> Parts:
    seconds, fraction = _divided(ticks, dates.PER_SECOND[unit])
    days, second = _divided(seconds, 86_400)
    status = (abs(days) >= 2**31).cast(np.int64) * UNKNOWN
    status = status.replace(ticks.equals(dates.NOT_A_TIME), MISSING)
    nanosecond = fraction * (10**9 // dates.PER_SECOND[unit])
    return _parts(status, days, second, nanosecond, status * 0, status * 0)


def _divided(values: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    """Python's `divmod`; Div rounds towards zero."""
    rest = values - (quotient := values / divisor) * divisor
    borrowed = (rest < 0).cast(np.int64)
    return quotient - borrowed, rest + borrowed * divisor


def _parts(status: Tensor, *others: Tensor) -> Parts:
    values = [status, *(part.replace(status > READ, 0) for part in others)]
    return dict(zip(dates.Date._fields, values, strict=True))
