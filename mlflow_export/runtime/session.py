"""Runs an export on tensors with the source's names and shapes, and answers as the source does."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import guards
from .batching import count_rows, join_rows, run_in_batches, take_rows
from .blanks import is_missing
from .column_types import require_held
from .features import Features
from .limits import require_within
from .packing import by_column
from .runner import Runner, Tensors

Spec = Mapping[str, Any]


def dtype_name(array: np.ndarray) -> str:
    return "string" if array.dtype.kind in "OUST" else _name_of(array.dtype)


@functools.cache
def _name_of(dtype: np.dtype) -> str:
    """NumPy works it out anew each time, which shows in the time for one row."""
    return dtype.name


def cast(values: Any, dtype: str) -> np.ndarray:
    """Convert to a manifest's type. A missing string becomes the empty one; no integer is cut."""
    array = np.asarray(values)
    if dtype == "string":
        if array.dtype.kind == "U":
            return array
        return _as_texts(array).astype(str)
    if array.dtype == dtype:
        return array.astype(dtype, order="C", copy=False)
    if array.dtype.kind == "O":
        items = [np.nan if is_missing(item) else item for item in array.ravel().tolist()]
        array = np.array(items).reshape(array.shape)
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype, order="C", copy=False)
    if result.dtype.kind in "iub" and array.dtype.kind in "iuf" and (result != array).any():
        raise ValueError(f"the value {array[result != array][0]} does not fit the type {dtype}")
    return result


def _as_texts(values: Any) -> np.ndarray:
    """As objects, since NumPy's string type drops the NUL characters that end a string."""
    array = np.asarray(values)
    texts = [_as_text(item) for item in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)


def _as_text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode()
    return "" if is_missing(item) else str(item)


def shape_fits(shape: Sequence[int], wanted: Sequence[int], any_batch: bool) -> bool:
    return len(shape) == len(wanted) and all(
        want in (-1, size) or (any_batch and axis == 0)
        for axis, (size, want) in enumerate(zip(shape, wanted, strict=True))
    )


class Session:
    """Casts inputs, chunks and pads them to a fixed batch, and turns indices into labels."""

    def __init__(self, runner: Runner, manifest: Mapping[str, Any]) -> None:
        self._runner = runner
        self._inputs = by_column(manifest["inputs"])
        self._outputs: Sequence[Spec] = manifest["outputs"]
        self._batched: bool = manifest["calling"]["batched"]
        self._splits = self._batched and not runner.chunks_itself
        self._most_rows: int | None = manifest["calling"].get("most_rows")
        self._limits = [*manifest.get("rejected", ()), *manifest.get("limits", ())]
        self._guards = manifest.get("guards") or ()
        made = None if runner.computes_features else manifest.get("graph_inputs")
        self._features = Features(manifest["inputs"], made)

    def run(self, inputs: Mapping[str, Any]) -> Tensors:
        tensors = {spec["name"]: self._prepare(inputs, spec) for spec in self._inputs}
        if self._batched and len({len(array) for array in tensors.values()}) > 1:
            raise ValueError("The inputs have different numbers of rows.")
        require_within(self._limits, tensors)
        if self._batched and count_rows(tensors) == 0:
            outputs = {spec["name"]: _no_rows(spec) for spec in self._outputs}
        else:
            outputs = self._guarded(self._features.compute(tensors))
        return {
            spec["name"]: self._echoed(outputs[spec["name"]], spec, tensors)
            if spec.get("echoes")
            else _restore(outputs[spec["name"]], spec)
            for spec in self._outputs
            if spec["name"] in outputs
        }

    def _guarded(self, tensors: Tensors) -> Tensors:
        try:
            outputs = self._in_calls(tensors)
        except Exception as error:
            if (refusal := guards.explained(self._guards, error)) is None:
                raise
            raise refusal from None
        if guards.GUARD_OUTPUT in outputs:
            guards.require_passed(self._guards, outputs[guards.GUARD_OUTPUT])
        return outputs

    def _in_calls(self, tensors: Tensors) -> Tensors:
        if self._splits and (batch := self._inputs[0]["shape"][0]) > 0:
            return run_in_batches(self._runner.run, tensors, batch)
        if self._splits and (most := self._most_rows) and count_rows(tensors) > most:
            starts = range(0, count_rows(tensors), most)
            parts = (take_rows(tensors, slice(start, start + most)) for start in starts)
            return join_rows([self._runner.run(part) for part in parts])
        return self._runner.run(tensors)

    def _echoed(self, indices: np.ndarray, spec: Spec, tensors: Tensors) -> np.ndarray:
        """The indices past the categories stand for texts of the row's own input."""
        count = len(spec["categories"])
        texts = np.array([*spec["categories"], ""], object)[np.minimum(indices, count)]
        for number, recipe in enumerate(spec["echoes"], count):
            places = np.nonzero(indices == number)
            texts[places] = self._features.texts(recipe, tensors)[places[0]]
        return texts.astype(str)

    def _prepare(self, inputs: Mapping[str, Any], spec: Spec) -> np.ndarray:
        name = spec["name"]
        if name not in inputs:
            raise ValueError(f"Input '{name}' is missing; got {list(inputs)}.")
        try:
            given, dtype = inputs[name], spec["dtype"]
            array = _as_texts(given) if dtype == "string" else cast(given, dtype)
            require_held(array, spec.get("nullable"))
        except (TypeError, ValueError) as error:
            wanted = spec.get("nullable") or spec["dtype"]
            raise ValueError(f"Input '{name}' is not {wanted}: {error}.") from None
        if not shape_fits(array.shape, spec["shape"], any_batch=self._batched):
            raise ValueError(
                f"Input '{name}' has shape {array.shape}; this export takes {tuple(spec['shape'])}."
            )
        return array


def _no_rows(spec: Spec) -> np.ndarray:
    shape = [0, *(max(size, 0) for size in spec["shape"][1:])]
    return np.empty(shape, str if spec["dtype"] == "string" else spec["dtype"])


def _restore(array: np.ndarray, spec: Spec) -> np.ndarray:
    if dtype_name(array) != spec["dtype"]:
        return array  # the check reports it
    if spec.get("categories") is not None:
        return np.array(spec["categories"], dtype=str)[array]
    if spec["dtype"] == "string":
        return cast(array, "string")
    return array.astype(spec.get("source_dtype") or array.dtype, copy=False)
