"""Calls of the source's pyfunc with its answers, for a pyfunc that does work of its own."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # every check imports this module, and most need no pandas
    import pandas as pd

_FILE = "calls.json"


@dataclass(frozen=True)
class Call:
    columns: Sequence[str | int]
    rows: Sequence[Sequence[str]]
    answer: Any = None
    """See `plain`. None for an answer that rounding alone may change."""

    @property
    def data(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self.rows), columns=list(self.columns))


def write_calls(cases: Path, calls: Sequence[Call]) -> None:
    """They are kept beside the folder of cases."""
    cases.with_name(_FILE).write_text(json.dumps([asdict(call) for call in calls]))


def read_calls(cases: Path) -> list[Call]:
    path = cases.with_name(_FILE)
    return [Call(**call) for call in json.loads(path.read_text())] if path.exists() else []


def plain(answer: Any) -> Any:
    """An answer as JSON can hold it, with its form."""
    import pandas as pd

    if isinstance(answer, pd.DataFrame):
        return {"frame": plain(answer.to_dict("list"))}
    if isinstance(answer, np.ndarray):
        return {"array": answer.dtype.name, "values": answer.tolist()}
    if isinstance(answer, Mapping):
        return {str(key): plain(value) for key, value in answer.items()}
    if isinstance(answer, list):
        return [plain(value) for value in answer]
    return answer.item() if isinstance(answer, np.generic) else answer


def same_answer(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Of two `plain` answers. Numbers may differ by `tolerance` of the largest in their array."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(theirs, dict) and "array" in theirs:
        return ours.get("array") == theirs["array"] and close(
            np.array(ours["values"]), np.array(theirs["values"]), tolerance
        )
    if isinstance(theirs, dict):
        # Classes whose scores tie may come in either order; the scores are still compared.
        names = theirs.keys() - {"label"}
        return ours.keys() == theirs.keys() and all(
            same_answer(ours[name], theirs[name], tolerance) for name in names
        )
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(
            same_answer(*pair, tolerance) for pair in zip(ours, theirs, strict=True)
        )
    if isinstance(theirs, float):
        return bool(np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True))
    return bool(ours == theirs)


def close(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, tolerance * scale, True)
