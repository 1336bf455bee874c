"""A compiled library's buffers and statuses, for each runner that calls one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .guards import Rejected
from .recipes import Unanswerable

Spec = Mapping[str, Any]

_INDEX_OUT_OF_RANGE, _PAST_BOUND = 2, 7
_ERRORS = {3: Rejected, 4: Unanswerable, 5: ValueError, 6: MemoryError}


def dense_input(value: np.ndarray, spec: Spec, rows: int | None = None) -> np.ndarray:
    """Return `value` as the buffer that a library reads. The C interface checks no sizes."""
    value = np.asarray(value)
    fits = value.dtype.kind in "OU" if spec["dtype"] == "string" else value.dtype == spec["dtype"]
    if not fits or value.shape != with_rows(spec, rows):
        raise ValueError(
            f"Input '{spec['name']}' is {value.dtype} {list(value.shape)}, and the library was "
            f"compiled for {spec['dtype']} {list(spec['shape'])}."
        )
    return value if value.flags.c_contiguous and value.flags.aligned else value.copy()


def with_rows(spec: Spec, rows: int | None) -> tuple[int, ...]:
    """A buffer's shape; as compiled where `rows` is None."""
    return tuple(spec["shape"]) if rows is None else (rows, *spec["shape"][1:])


def output_buffers(outputs: Sequence[Spec]) -> list[Spec]:
    """What a library fills: each output at its bound, and then the counts."""
    counts = [
        {"name": spec["count"], "dtype": "int32", "shape": (spec["shape"].count(-1),)}
        for spec in outputs
        if spec.get("bound")
    ]
    return [*({**spec, "shape": spec.get("bound") or spec["shape"]} for spec in outputs), *counts]


def trimmed(outputs: Sequence[Spec], buffers: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the outputs by name, from what `output_buffers` describes."""
    found, counts = {}, iter(buffers[len(outputs) :])
    for spec, array in zip(outputs, buffers, strict=False):
        if spec.get("bound"):
            sizes = iter(next(counts))
            array = array[tuple(slice(next(sizes) if n < 0 else n) for n in spec["shape"])].copy()
        found[spec["name"]] = array
    return found


def compiled_rows(manifest: Mapping[str, Any]) -> int:
    """The rows of one call of `run`; 0 if the model has no rows."""
    inputs = manifest["inputs"]
    has_rows = manifest["calling"]["batched"] and inputs and inputs[0]["shape"]
    return int(inputs[0]["shape"][0]) if has_rows else 0


def c_strings(texts: np.ndarray, spec: Spec) -> list[bytes | None]:
    """What a caller in C passes for texts that have each blank in its spelling; None is NULL."""
    empties = [(part.get("blanks") or {}).get("empty") for part in spec.get("parts") or [spec]]
    return [
        b"\0" if text == empty else _encoded(text) if text else None
        for text, empty in zip(texts.ravel().tolist(), itertools.cycle(empties))
    ]


def _encoded(text: str) -> bytes:
    """The library refuses a lone surrogate, and names its row."""
    return text.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80") + b"\0"


def with_pointers(strings: list[bytes | None]) -> np.ndarray:
    """An array of pointers to `strings`, whose memory also holds the strings themselves."""
    sizes = np.array([len(text or b"") for text in strings], np.uintp)
    memory = np.empty(len(sizes) + int(sizes.sum()) // sizes.itemsize + 1, np.uintp)
    pointers, rest = memory[: len(sizes)], memory[len(sizes) :].view(np.uint8)
    rest[: sizes.sum()] = np.frombuffer(b"".join(filter(None, strings)), np.uint8)
    pointers[:] = (rest.ctypes.data + sizes.cumsum() - sizes) * (sizes > 0)
    return pointers


def require_success(status: int, row: int, reason: bytes) -> None:
    if status == _INDEX_OUT_OF_RANGE:
        raise ValueError("An index in an input, such as a token id, is out of range.")
    if status == _PAST_BOUND:
        raise Unanswerable(
            "A size that depends on the input's values is past the export's bound. "
            "Export again with a larger `bound`, or with none."
        )
    if status in _ERRORS:
        raise _ERRORS[status](f"Row {row} cannot be answered. {reason.decode()}")
    if status != 0:
        raise RuntimeError(f"The compiled library failed with status {status}.")
