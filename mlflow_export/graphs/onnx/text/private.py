"""Python's own parser of regular expressions, which has no public name."""

from __future__ import annotations

import re
from typing import Any

UNBOUNDED: int = re._constants.MAXREPEAT  # type: ignore[attr-defined]


def parse(pattern: str, flags: int) -> tuple[Any, int]:
    """A sequence of (operator, argument), and the flags with those that the pattern sets."""
    parsed = re._parser.parse(pattern, flags)  # type: ignore[attr-defined]
    return parsed, parsed.state.flags
