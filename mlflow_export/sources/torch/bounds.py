"""The sizes that a captured program was made for. Past them the model may take another branch."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from mlflow_export.sources.contract import SizeBound
from mlflow_export.sources.torch.programs import input_nodes

_HUGE = 2**31 - 3  # from here on a bound is that of a kernel's integers
_INEQUALITIES = ("<", "<=", ">", ">=")


def size_bounds(program: torch.export.ExportedProgram, names: Sequence[str]) -> list[SizeBound]:
    places: dict[Any, tuple[tuple[str, int], ...]] = {}
    sizes = {}
    for name, node in zip(names, input_nodes(program), strict=True):
        for axis, size in enumerate(node.meta["val"].shape):
            if isinstance(size, torch.SymInt) and (symbol := size.node.expr).is_Symbol:
                places[symbol] = (*places.get(symbol, ()), (name, axis))
                sizes[symbol] = size.node
    bounds = []
    for symbol, own in program.range_constraints.items():
        if symbol in places and own.lower.is_Integer and own.lower > 2:
            bounds.append(SizeBound(places[symbol], int(own.lower), is_upper=False))
        if symbol in places and own.upper.is_Integer and own.upper < _HUGE:
            bounds.append(SizeBound(places[symbol], int(own.upper), is_upper=True))
    for symbols, most in _joint_bounds(sizes):
        axes = tuple(place for symbol in places if symbol in symbols for place in places[symbol])
        bounds.append(SizeBound(axes, most, is_upper=True))
    return list(dict.fromkeys(bounds))


def _joint_bounds(sizes: Mapping[Any, Any]) -> Iterator[tuple[set[Any], int]]:
    """A test such as `height * width > n` is in no range. It holds up to some equal sizes."""
    guards = next(iter(sizes.values())).shape_env.guards if sizes else ()
    for test in dict.fromkeys(guard.expr for guard in guards):
        symbols = test.free_symbols
        if getattr(test, "rel_op", "") not in _INEQUALITIES or not symbols <= set(sizes):
            continue
        if not symbols or any(abs(n) >= _HUGE for n in test.atoms() if n.is_Integer):
            continue

        def fails(size: int, test: Any = test) -> bool:
            try:
                return not test.subs(dict.fromkeys(test.free_symbols, size))
            except ZeroDivisionError:  # by the difference of two sizes
                return True

        least = max(sizes[symbol].hint for symbol in symbols)
        if fails(_HUGE) and not fails(least):
            yield symbols, bisect.bisect_left(range(_HUGE), True, lo=least, key=fails) - 1
