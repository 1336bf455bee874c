"""Steps are named by `module:attribute` strings, so that naming one imports nothing."""

from __future__ import annotations

import importlib
from typing import Any


def load(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)
