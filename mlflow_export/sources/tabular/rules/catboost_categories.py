"""The hashes by which CatBoost knows categories. A model does not store the categories themselves.

A recipe hashes an input's column. Steps that only pick among inputs and constants, such as an
imputer, are repeated on the hashes. Other whole numbers are looked up in a table of small ones.
"""

from __future__ import annotations

import contextlib
import functools
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import STRING, Builder, Tensor, concat, constant_of
from mlflow_export.graphs.onnx.recipes import columns_of, derived
from mlflow_export.runtime import blanks
from mlflow_export.runtime.cityhash import category_hash
from mlflow_export.runtime.recipes import hash_half
from mlflow_export.sources.tabular.rules.blanks import spellings
from mlflow_export.sources.tabular.rules.table import Column, Table

_SMALL = range(-1000, 10_000)
_WORDS = (
    *("yes", "no", "true", "false", "male", "female", "low", "medium", "high"),
    *("missing", "unknown", "other", "none", "nan", "na", "n/a", *string.ascii_lowercase),
)
_MISSING, _NOT_SMALL = 0, -1  # a half of a hash is stored as one more than it is
_PICKED_INPUTS = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "GatherElements", "Identity"), slice(1)),
    **dict.fromkeys(("Reshape", "Slice", "Squeeze", "Unsqueeze"), slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}


class _Computed(Exception):
    """A value is neither picked from inputs and constants, nor a whole number."""


def hash_halves(model: Any, table: Table, names: list[str]) -> tuple[Tensor, Tensor]:
    """The lower and the upper 16 bits of each column's hash, as two float32 matrices."""
    table.refuse_dates()
    halves: tuple[list[Tensor], list[Tensor]] = [], []
    for column, name in zip(table.columns, names, strict=True):
        try:
            for half, parts in enumerate(halves):
                parts.append(_checked(table, column, name, half))
        except _Computed:
            kind = "text" if column.matrix.dtype == STRING else "fraction"
            raise UnsupportedError(
                f"{type(model).__name__}'s categorical feature '{name}' is a {kind} that an "
                "earlier step computes, which the export cannot hash.\n"
                "Give the model the input column itself, or a whole number."
            ) from None
    return concat(halves[0]) - 1, concat(halves[1]) - 1


def require_present(table: Table, names: list[str]) -> None:
    """CatBoost raises for a missing category even in a feature that no tree reads."""
    for column, name in zip(table.columns, names, strict=True):
        if column.matrix.dtype.kind in "Of":
            with contextlib.suppress(_Computed):
                _checked(table, column, name, 0)


def _checked(table: Table, column: Column, name: str, half: int) -> Tensor:
    builder, own = table.translation.builder, {}
    if column.matrix.dtype == STRING and column.origin is not None:
        own = spellings(table, column)
    hashing = _Hashing(builder, half, {**blanks.RESERVED, **own}, [])
    hashed = hashing.of(column.tensor().value)
    if half == 0 and column.matrix.dtype.kind in "Of":
        reason = f"CatBoost raises for a missing value in its categorical feature '{name}'."
        guards.require(builder, hashed.equals(_MISSING), reason)
    if half == 0 and hashing.looked_up:
        reason = (
            f"CatBoost's categorical feature '{name}' is computed, so the export has its hashes "
            f"only from {_SMALL[0]} to {_SMALL[-1]}."
        )
        guards.require(builder, hashed.equals(_NOT_SMALL), reason, is_limit=True)
    return hashed


@dataclass(frozen=True)
class _Hashing:
    builder: Builder
    half: int
    spellings: Mapping[str, str]
    looked_up: list[ir.Value]
    truncates: bool = False
    """The value is a float on its way to int64."""

    def of(self, value: ir.Value) -> Tensor:
        """What the step `hash` gives for each cell of `value`, as float32."""
        tensor = self.builder.wrap(value)
        if (constant := constant_of(value)) is not None:
            if constant.dtype == STRING:
                constant = blanks.unspelled(constant, self.spellings)
            hashes = [hash_half(item, self.half) for item in constant.ravel().tolist()]
            return self.builder.constant(np.reshape(hashes, constant.shape), np.float32)
        if tensor.dtype == bool:
            return tensor.cast(np.int32).look_up(_small_hashes()[self.half][1 - _SMALL[0] :][:2])
        try:
            return self._picked(tensor)
        except _Computed:
            if tensor.dtype.kind not in "iu":
                raise
        self.looked_up.append(value)
        place = tensor.cast(np.float32).clip(_SMALL[0] - 1, _SMALL[-1] + 1) - (_SMALL[0] - 1)
        return place.cast(np.int32).look_up(_small_hashes()[self.half])

    def _picked(self, tensor: Tensor) -> Tensor:
        node = tensor.value.producer()
        if (count := _recipe_columns(tensor)) is not None:
            step = {"op": "hash", "half": self.half}
            columns = [tensor] if count == 1 else [tensor.take([n]) for n in range(count)]
            hashed = concat([derived(column, [step]) for column in columns]).cast(np.float32)
            return (
                hashed.reshape(-1)
                if node is None and len(tensor.value.shape or ()) == 1
                else hashed
            )
        if node is None or node.domain:
            raise _Computed
        inputs = [self.builder.wrap(value) for value in node.inputs if value is not None]
        if node.op_type == "Cast":
            return self._before_cast(inputs[0], tensor.dtype)
        if (picked := _PICKED_INPUTS.get(node.op_type)) is None:
            raise _Computed
        inputs[picked] = [self.of(own.value) for own in inputs[picked]]
        settings = {name: attribute.value for name, attribute in node.attributes.items()}
        return self.builder.op(node.op_type, *inputs, dtype=np.float32, **settings)

    def _before_cast(self, source: Tensor, dtype: np.dtype) -> Tensor:
        """A pipeline's whole numbers stay whole among objects, where the graph has float64."""
        if source.dtype.kind == "f" and dtype == np.int64:
            return replace(self, truncates=True).of(source.value)
        is_rounded = self.truncates and source.dtype == np.int64
        is_spelled = dtype == STRING and source.dtype.kind not in "iu"  # as True, or as 1.0
        if not np.can_cast(source.dtype, dtype) or is_rounded or is_spelled:
            raise _Computed
        return self.of(source.value)


def _recipe_columns(tensor: Tensor) -> int | None:
    """The width of an input, of some columns of one, or of a recipe's text."""
    if (node := tensor.value.producer()) is not None and not node.domain:
        places = constant_of(node.inputs[1]) if node.op_type == "Gather" else None
        if places is None or places.ndim != 1:
            return None
    recipes = columns_of(tensor.value)
    if recipes is None or (tensor.dtype != STRING and any(own.steps for own in recipes)):
        return None
    return len(recipes)


@functools.cache
def _small_hashes() -> np.ndarray:
    halves = np.array([[hash_half(number, half) for half in (0, 1)] for number in _SMALL])
    return np.pad(halves.T, [(0, 0), (1, 1)], constant_values=_NOT_SMALL).astype(np.float32)


@functools.cache
def _guesses() -> dict[int, str]:
    words = (change(word) for word in _WORDS for change in (str.lower, str.upper, str.title))
    return {category_hash(text): text for text in (*map(str, _SMALL), *words)}


def note_guesses(table: Table, column: Column, hashes: Collection[int]) -> None:
    """Find the categories that are small numbers or common words, for the check's rows."""
    found = sorted(text for own, text in _guesses().items() if own in hashes)
    numbers = [int(text) for text in found if text.lstrip("-").isdigit()]
    values = found if column.matrix.dtype == STRING else numbers
    if column.origin is not None and values:
        table.translation.guesses[column.origin] = values
