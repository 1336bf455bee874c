"""Keeps the variables of the function that a script does its work in, such as `main`."""

from __future__ import annotations

import ast
import inspect
from types import FrameType
from typing import Any


class Entry:
    """A function counts if it is named `main`, or if the script's last statement calls it.

    Holding any other's variables would keep its files open and its memory taken while the script
    goes on.
    """

    def __init__(self, script: ast.Module, top_level: dict[str, Any]) -> None:
        last: Any = script
        while isinstance(last, ast.Module | ast.If | ast.With | ast.Try) and last.body:
            last = last.body[-1]
        self._last_line: int = getattr(last, "lineno", 0)
        self._top_level = top_level
        self._frame: FrameType | None = None

    def notice(self) -> None:
        """Called whenever a model is fed. A frame that is held keeps its variables when it ends."""
        own, frame = [], inspect.currentframe()
        while frame is not None:
            if frame.f_globals is self._top_level:
                own.append(frame)
            frame = frame.f_back
        if len(own) > 1 and own[-1].f_code.co_name == "<module>":
            named = [frame for frame in own if frame.f_code.co_name == "main"]
            if named or own[-1].f_lineno >= self._last_line:
                self._frame = named[-1] if named else own[-2]

    def take_variables(self) -> dict[str, Any]:
        """Releases the frame, so that a file left open is flushed when the result is dropped."""
        frame, self._frame = self._frame, None
        return {} if frame is None else dict(frame.f_locals)
