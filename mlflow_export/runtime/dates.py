"""The step `date`, which gives one integer `part` of a text or of an int64 count of `unit`.

| part | value; each but `status` is 0 unless the status is READ |
|---|---|
| `status` | READ, MISSING, NO_DATE or UNKNOWN |
| `days` | since 1970-01-01 |
| `second`, `nanosecond` | of the day, and of that second |
| `zoned`, `offset` | 1 if the text ends in Z or an offset; that offset, in seconds east |

With `utc` the offset is taken off the time; otherwise the time is as written. A text's year must
be within `years`, both ends included. `format` is None for ISO 8601.
"""

from __future__ import annotations

import calendar
import datetime
import re
from typing import Any, NamedTuple

from .recipes import Step

READ, MISSING, NO_DATE, UNKNOWN = range(4)
"""NO_DATE: pandas reads no date from it either. UNKNOWN: it might."""
NOT_A_TIME = -(2**63)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MISSING_TEXTS = ("", "NaT", "nat", "NAT", "nan", "NaN", "NAN")
CLOCK_WORDS = ("now", "today")
NAME_STARTS = (
    *("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
    *("mon", "tue", "wed", "thu", "fri", "sat", "sun"),
)
NANOSECOND_YEARS = (1678, 2261)
FIELD_DIGITS = {"Y": (4, 4), "y": (2, 2), "f": (1, 9), **dict.fromkeys("mdHMS", (1, 2))}
"""The fields that a format may have, with their fewest and most digits."""

ISO = re.compile(
    r"(?P<Y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)"
    r"([T ](?P<H>\d\d):(?P<M>\d\d)(:(?P<S>\d\d)(\.(?P<f>\d{1,9}))?)?"
    r"(?P<zone>Z|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(:?(?P<minutes>[0-5]\d))?)?)?",
    re.ASCII,
)
_EPOCH = datetime.date(1970, 1, 1).toordinal()


class Date(NamedTuple):
    status: int
    days: int = 0
    second: int = 0
    nanosecond: int = 0
    zoned: int = 0
    offset: int = 0


def from_count(count: Any, unit: str) -> Date:
    """For an int64 array, of which it gives arrays. Days that do not fit int32 are UNKNOWN."""
    seconds, fraction = divmod(count, PER_SECOND[unit])
    days, second = divmod(seconds, 86_400)
    is_missing, is_far = count == NOT_A_TIME, abs(days) >= 2**31
    status = MISSING * is_missing + UNKNOWN * (is_far & ~is_missing)
    parts = (days, second, fraction * (10**9 // PER_SECOND[unit]), 0, 0)
    return Date(status, *(part * (status == READ) for part in parts))


def from_text(text: Any, step: Step) -> Date:
    if not isinstance(text, str) or text in MISSING_TEXTS:
        return Date(MISSING)
    return _from_iso(text, step) if step["format"] is None else _from_format(text, step)


def _from_iso(text: str, step: Step) -> Date:
    if (found := ISO.fullmatch(text)) is None:
        words = re.findall("[a-z]+", text.lower())
        named = any(word in CLOCK_WORDS or word.startswith(NAME_STARTS) for word in words)
        is_plain = text.isascii() and re.search("[0-9]", text) is None
        return Date(NO_DATE if is_plain and not named else UNKNOWN)
    year, month, day = (int(found[field]) for field in "Ymd")
    if not _exists(year, month, day):  # pandas may take the day for the month
        return Date(UNKNOWN if _exists(year, day, month) else NO_DATE)
    offset = int(found["hours"] or 0) * 3600 + int(found["minutes"] or 0) * 60
    offset = -offset if found["sign"] == "-" else offset
    return _date(found.groupdict(), step, zoned=found["zone"] is not None, offset=offset)


def _from_format(text: str, step: Step) -> Date:
    """Each field takes as many digits as it may, and every other character stands for itself."""
    fields, rest = {}, text
    for field, literal in re.findall("%(.)|(.)", step["format"], re.DOTALL):
        pattern = "[0-9]{%d,%d}" % FIELD_DIGITS[field] if field else re.escape(literal)  # noqa: UP031
        if (found := re.match(pattern, rest)) is None:
            return Date(_unread(text, step["format"]))
        fields[field], rest = found[0], rest[found.end() :]
    if rest:
        return Date(_unread(text, step["format"]))
    if "y" in fields:
        fields["Y"] = str(int(fields["y"]) + (2000 if int(fields["y"]) < 69 else 1900))
    fields = {"Y": "1900", "m": "1", "d": "1", **fields}
    if not _exists(*(int(fields[field]) for field in "Ymd")):
        # Where two fields touch, pandas tries other ways to share the digits between them.
        return Date(UNKNOWN if re.search("%.%", step["format"]) else NO_DATE)
    return _date(fields, step)


def _unread(text: str, format: str) -> int:
    """NO_DATE if, without digits and ASCII spaces, the text is not the format's own characters."""
    own, wanted = (re.sub("[0-9\t-\r\x1c- ]", "", t) for t in (text, re.sub("%.", "", format)))
    is_other = text.isascii() and text not in CLOCK_WORDS and own.lower() != wanted.lower()
    return NO_DATE if is_other and not text.startswith("-") else UNKNOWN


def _exists(year: int, month: int, day: int) -> bool:
    return 1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1]


def _date(fields: dict[str, Any], step: Step, zoned: bool = False, offset: int = 0) -> Date:
    year, month, day, hour, minute, second = (int(fields.get(field) or 0) for field in "YmdHMS")
    fraction = fields.get("f") or ""
    first, last = NANOSECOND_YEARS if len(fraction) > 6 else step["years"]
    if not first <= year <= last or hour > 23 or minute > 59 or second > 59:
        return Date(UNKNOWN)
    seconds = hour * 3600 + minute * 60 + second - (offset if step["utc"] else 0)
    days = datetime.date(year, month, day).toordinal() - _EPOCH + seconds // 86_400
    return Date(READ, days, seconds % 86_400, int(fraction.ljust(9, "0")), int(zoned), offset)
