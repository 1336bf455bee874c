"""Tells a full disk from other failures, and whether it is the one for temporary files."""

from __future__ import annotations

import re
import shutil
import tempfile

# By their words, since libraries and servers pass such an error on as text.
_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|database or disk is full|The table '.*?' is full"
)
_HARDLY_ANY = 1 << 20


def says_full(text: str) -> bool:
    return _FULL.search(text) is not None


def scratch_advice() -> str:
    return (
        f"Make room in {tempfile.gettempdir()}, which holds the temporary files, or set TMPDIR to "
        "a folder on a larger disk; then repeat the call."
    )


def is_scratch_full() -> bool:
    return shutil.disk_usage(tempfile.gettempdir()).free < _HARDLY_ANY
