"""How a SavedModel is known without TensorFlow."""

from __future__ import annotations

from pathlib import Path

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in GRAPH_FILES)
