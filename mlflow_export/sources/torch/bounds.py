"""The sizes that a captured program was made for. Past them the model may take another branch."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from mlflow_export.sources.contract import Axes, SizeBound, SizeTest
from mlflow_export.sources.torch.programs import input_nodes
from mlflow_export.sources.torch.size_tests import size_tests

_HUGE = 2**31 - 3  # from here on a bound is that of a kernel's integers
_INEQUALITIES = ("<", "<=", ">", ">=")


def _symbols(
    program: torch.export.ExportedProgram, names: Sequence[str]
) -> tuple[dict[Any, Axes], dict[Any, Any]]:
    """For each dynamic size: its axes, and what capture knows of it."""
    places: dict[Any, Axes] = {}
    sizes = {}
    for name, node in zip(names, input_nodes(program), strict=True):
        for axis, size in enumerate(node.meta["val"].shape):
            if isinstance(size, torch.SymInt) and (symbol := size.node.expr).is_Symbol:
                places[symbol] = (*places.get(symbol, ()), (name, axis))
                sizes[symbol] = size.node
    return places, sizes


def _guards(sizes: Mapping[Any, Any]) -> list[Any]:
    guards = next(iter(sizes.values())).shape_env.guards if sizes else ()
    return list(dict.fromkeys(guard.expr for guard in guards))


def tests_of_a_program(
    program: torch.export.ExportedProgram, names: Sequence[str]
) -> list[SizeTest]:
    places, sizes = _symbols(program, names)
    captured = {symbol: size.hint for symbol, size in sizes.items()}
    # A guard may name a size that capture later found to be fixed, or equal to another.
    known = next(iter(sizes.values())).shape_env.replacements if sizes else {}
    return size_tests((test.xreplace(known) for test in _guards(sizes)), places, captured)


def size_bounds(program: torch.export.ExportedProgram, names: Sequence[str]) -> list[SizeBound]:
    places, sizes = _symbols(program, names)
    bounds = []
    for symbol, own in program.range_constraints.items():
        if symbol in places and own.lower.is_Integer and own.lower > 2:
            bounds.append(SizeBound(places[symbol], int(own.lower), is_upper=False))
        if symbol in places and own.upper.is_Integer and own.upper < _HUGE:
            bounds.append(SizeBound(places[symbol], int(own.upper), is_upper=True))
    for test, most in _joint_bounds(sizes):
        symbols = test.free_symbols
        axes = tuple(place for symbol in places if symbol in symbols for place in places[symbol])
        is_plane = len(symbols) == len(axes) == 2 and axes[0][0] == axes[1][0] and axes[0][1] > 0
        bounds.append(SizeBound(axes, most, is_upper=True, area=_area(test) if is_plane else None))
    return list(dict.fromkeys(bounds))


def _area(test: Any) -> int | None:
    """The largest product of two sizes that passes `test`, if it tests nothing else."""
    first, second = test.free_symbols
    of_area = test.xreplace({first: first / second})
    if of_area.free_symbols != {first}:
        return None
    return (
        bisect.bisect_left(range(_HUGE), True, lo=1, key=lambda n: not of_area.subs(first, n)) - 1
    )


def _joint_bounds(sizes: Mapping[Any, Any]) -> Iterator[tuple[Any, int]]:
    """A test such as `height * width > n` is in no range. It holds up to some equal sizes."""
    for test in _guards(sizes):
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
            yield test, bisect.bisect_left(range(_HUGE), True, lo=least, key=fails) - 1
