"""Chooses how a string input spells the empty string, None and NaN in the graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.runtime.blanks import RESERVED, kind_of
from mlflow_export.sources.tabular.rules.table import Column, Table
from mlflow_export.sources.tabular.rules.tokens import numbered


def spellings(table: Table, column: Column, missing: str = "nan") -> dict[str, str]:
    """By kind of blank. The first step that asks says which kind is `missing`, and so is ""."""
    if column.origin is None:  # followed code has made it
        return dict(RESERVED)
    return table.translation.blanks.setdefault(column.origin[0], {**RESERVED, missing: ""})


def as_keys(table: Table, column: Column, values: Sequence[Any]) -> list[str]:
    """The strings by which the graph knows the `values` that a step looks for in `column`."""
    kinds = [kind_of(value) for value in values]
    if not any(kinds):
        return [str(value) for value in values]
    own = spellings(table, column, "none" if "none" in kinds and "nan" not in kinds else "nan")
    return [own[kind] if kind else str(value) for kind, value in zip(kinds, values, strict=True)]


def is_among(texts: Tensor, keys: Iterable[str]) -> Tensor:
    return numbered(texts, dict.fromkeys(keys, 1), default=0).cast(bool)


def marked(texts: Tensor, keys: Iterable[str], rejected: Iterable[str], what: str) -> Tensor:
    """Like `is_among`, but a guard refuses a `rejected` string, which is `what`."""
    kinds = numbered(texts, dict.fromkeys(keys, 1) | dict.fromkeys(rejected, 2), default=0)
    guards.require(texts.builder, kinds.equals(2), f"{texts.builder.scope} rejects {what}.")
    return kinds.equals(1)


def as_texts(table: Table, column: Column) -> Tensor:
    """A vector for a step that takes the empty string as a text, and raises for a missing one."""
    own, texts = spellings(table, column, "empty"), column.tensor().reshape(-1)
    is_empty = marked(texts, [own["empty"]], [own["none"], own["nan"]], "a missing text")
    return texts.replace(is_empty, "")


def as_output(texts: Tensor) -> Tensor:
    """An export answers with "" for every kind of blank."""
    return texts.replace(is_among(texts, RESERVED.values()), "")
