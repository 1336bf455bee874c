"""From the steps that a source asks for to those that a manifest stores (`runtime.recipes`).

| op | arguments |
|---|---|
| `strip`, `lstrip`, `rstrip` | `chars`; whitespace by default |
| `lower`, `upper`, `title`, `capitalize`, `casefold`, `length` | |
| `slice` | `start`, `stop` |
| `replace` | `old`, `new` |
| `replace_pattern` | `pattern`, which is one class of characters or a run of it; `new`; `flags` |
| `piece`, `pieces` | `separator` (whitespace by default), `most`; for `piece`, `index` |
| `zfill` | `width` |
| `removeprefix`, `removesuffix`, `append`, `prepend` | `text` |
| `starts_with`, `ends_with`, `contains`, `count` | `text` |
| `fill` | `none` and `nan`: the text for each, or None to leave it |
| `map` | `values`: a dict, with None for NaN. Other texts stay |
| `join`, `equals` | |
| `isdigit`, `isdecimal`, `isnumeric`, `isalpha`, `isalnum`, `isspace`, `islower`, `isupper` | |
| `search`, `match`, `fullmatch` | `pattern`, `flags` |
| `number` | |
| `hash` | `half`: 0 or 1. It also takes a column of numbers |
| `not_number` | 1 where `float` and `to_numeric` raise, else 0; 0 for "", which `float` rejects |
| `date` | `part`; `unit` for an int64 input, and else `format` and `utc` (`runtime.dates`) |

pandas computes with pyarrow on a `str` column and with Python on one of objects, so a text on
which the two differ is `Unanswerable`. `engine="python"` says that Python's answer is the one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlflow_export.runtime.recipes import WHITESPACE, Step

_DEFAULTS: Mapping[str, Step] = {
    **{op: {"chars": WHITESPACE} for op in ("strip", "lstrip", "rstrip")},
    **{op: {"separator": None, "most": -1} for op in ("piece", "pieces")},
    "slice": {"start": None, "stop": None},
    "fill": {"none": None, "nan": None},
    "date": {"format": None, "utc": False, "unit": None, "years": [1, 9999]},
}


def portable(step: Step) -> list[dict[str, Any]]:
    given = {name: value for name, value in step.items() if value is not None and name != "engine"}
    return [{"op": step["op"], **_DEFAULTS.get(step["op"], {}), **given}]
