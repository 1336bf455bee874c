from __future__ import annotations

from pathlib import Path
from typing import Literal

from mlflow_export.records.options import CommaList, Scope


class SourceOptions(Scope):
    env_manager: Literal["local", "uv", "virtualenv"] = "local"
    """Where the model is loaded: in this environment, or in one built from its requirements."""
    submodule: str | None = None
    """For torch: the dotted path of the inner module to export. For a pickled dict: the key."""
    code_paths: CommaList[Path] = ()
    """For a model file: the Python files and folders that define its custom classes."""
    trusted_types: CommaList[str] = ()
    """For a skops file: more types that it may hold."""
    tags: CommaList[str] = ()
    """For a SavedModel: the tags of the graph to export."""
    signature_key: str | None = None
    """For a SavedModel: the signature to export."""
    catalog: str | None = None
    """A `name,url[,sha256]` CSV file in which to look up a TFLite model's name."""
