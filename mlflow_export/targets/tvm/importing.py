"""Import TVM cheaply."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def import_tvm() -> Any:
    """Import TVM without torch, which it would otherwise spend seconds loading and never use."""
    hidden = "torch" not in sys.modules
    if hidden:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("tvm.relax")
    finally:
        if hidden:
            del sys.modules["torch"]
    return sys.modules["tvm"]
