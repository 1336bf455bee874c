"""What keeps code from being converted, and where in that code it is."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType

from mlflow_export.records.causes import Cause, Obstructed

FOLLOWED: dict[int, CodeType] = {}
"""The code objects that are being followed, by id."""

UNWRITTEN = "tracing.unwritten"
"""In the `meta` of a text that no graph can write: the blocker, for if the graph needs it."""

LISTED = "Write it with the operations that docs/custom-code.md lists."
FIT_IT = "Compute it in fit() or load_context(), store it on the model, and use the stored value."


@dataclass(frozen=True, order=True)
class Blocker:
    file: str
    line: int
    what: str
    advice: str


class Blocked(Exception):
    """Raised by a rule for an operation that it cannot follow. Users' code never sees it."""

    def __init__(self, what: str, advice: str = LISTED) -> None:
        super().__init__(what)
        self.what, self.advice = what, advice


class OtherRows(Blocked):
    def __init__(self, operation: str, advice: str = FIT_IT) -> None:
        super().__init__(f"{operation} depends on the other rows of the batch", advice)


class Refusal(Obstructed):
    def __init__(self, blockers: Iterable[Blocker], home: Path | None = None) -> None:
        """`home` is the model's folder, whose files are named from there."""
        self.blockers = frozenset(blockers)
        count = len(self.blockers)
        places = "one place" if count == 1 else f"{count} places"
        lines = [f"The model's Python code cannot be converted in {places}:"]
        causes = []
        for blocker in sorted(self.blockers):
            file = blocker.file.removeprefix(f"{home}/")
            where = f"{file}, line {blocker.line}" if blocker.line else file
            lines += [f"{where}: {blocker.what}.", f"    {blocker.advice}"]
            causes.append(Cause("code", blocker.what, blocker.advice, where))
        super().__init__("\n".join(lines), causes)


def followed_frames() -> list[FrameType]:
    """Innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe()  # noqa: SLF001 - documented
    while frame is not None:
        if id(frame.f_code) in FOLLOWED:
            frames.append(frame)
        frame = frame.f_back
    return frames


def located(places: Iterable[tuple[str, int]], what: str, advice: str) -> Blocker:
    """At the innermost of `places`, but at the user's own line before an installed package's."""
    known = list(places)
    own = [place for place in known if "site-packages" not in Path(place[0]).parts]
    return Blocker(*(own or known or [("the model", 0)])[0], what, advice)


def file_of(frame: FrameType) -> str:
    """cloudpickle takes the file's name out of the code, but leaves it among the globals."""
    code = frame.f_code
    if not code.co_filename.startswith("<"):
        return code.co_filename
    return frame.f_globals.get("__file__") or f"{code.co_qualname} (pickled)"


def here(what: str, advice: str = LISTED) -> Blocker:
    places = ((file_of(frame), frame.f_lineno) for frame in followed_frames())
    return located(places, what, advice)
