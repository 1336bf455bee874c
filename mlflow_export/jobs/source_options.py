from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from pydantic import field_validator

from mlflow_export.records.options import CommaList, Scope

_DOTTED = r"(?!py:)[^\W\d]\w*(\.(?!py:)[^\W\d]\w*)*"


class SourceOptions(Scope):
    env_manager: Literal["local", "uv", "virtualenv"] = "local"
    """Where the model is loaded: in this environment, or in one built from its requirements."""
    submodule: str | None = None
    """For torch: the dotted path of the inner module to export. For a pickled dict: the key."""
    factory: str | None = None
    """For a file of torch weights: `module:callable`, which builds their module."""
    weights: str | None = None
    """For a checkpoint with several sets of weights: the dotted keys of one."""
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

    @field_validator("factory")
    @classmethod
    def _names_a_callable(cls, factory: str | None) -> str | None:
        if factory is not None and not re.fullmatch(f"{_DOTTED}:{_DOTTED}", factory):
            raise ValueError(
                "write MODULE:CALLABLE with no arguments, such as model:build for the function "
                "`build` in model.py, and give that file's path in source.code_paths"
            )
        return factory
