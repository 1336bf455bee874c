"""A compiled library's buffers and statuses, for each runner that calls one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .guards import Rejected
from .recipes import Unanswerable

Spec = Mapping[str, Any]

_INDEX_OUT_OF_RANGE = 2
_ERRORS = {3: Rejected, 4: Unanswerable, 5: ValueError, 6: MemoryError}


def dense_input(value: np.ndarray, spec: Spec, calls: int = 1) -> np.ndarray:
    """Return `value` as the buffer that so many calls read. The C interface checks no sizes."""
    value = np.asarray(value)
    fits = value.dtype.kind in "OU" if spec["dtype"] == "string" else value.dtype == spec["dtype"]
    if not fits or value.shape != stacked(spec, calls):
        raise ValueError(
            f"Input '{spec['name']}' is {value.dtype} {list(value.shape)}, and the library was "
            f"compiled for {spec['dtype']} {list(spec['shape'])}."
        )
    return value if value.flags.c_contiguous and value.flags.aligned else value.copy()


def stacked(spec: Spec, calls: int) -> tuple[int, ...]:
    shape = spec["shape"]
    return tuple(shape) if calls == 1 else (calls * shape[0], *shape[1:])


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
    if status in _ERRORS:
        raise _ERRORS[status](f"Row {row} cannot be answered. {reason.decode()}")
    if status != 0:
        raise RuntimeError(f"The compiled library failed with status {status}.")
