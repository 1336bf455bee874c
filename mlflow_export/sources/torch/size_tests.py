"""The tests that a model's Python code makes of its sizes. A graph holds one outcome of each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch

from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.sources.contract import Axes, SizeTest
from mlflow_export.sources.torch.network import Network

_LEAST_REACH, _MOST_REACH = 1 << 17, 1 << 22
# By the name of a class of sympy's or of torch's own.
_FOLDED: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum},
    **{"And": np.logical_and, "Or": np.logical_or, "Equality": np.equal},
    **{"Unequality": np.not_equal, "StrictLessThan": np.less, "LessThan": np.less_equal},
    **{"StrictGreaterThan": np.greater, "GreaterThan": np.greater_equal},
    **dict.fromkeys(("Mod", "PythonMod"), np.mod),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), np.floor_divide),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), np.true_divide),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), np.float_power),
    "BitwiseFn_bitwise_and": np.bitwise_and,
}
_APPLIED: dict[str, Callable[..., Any]] = {
    **{"Not": np.logical_not, "Abs": np.abs, "ToFloat": np.asarray, "RoundToInt": np.round},
    **dict.fromkeys(("floor", "FloorToInt"), np.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), np.ceil),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), np.trunc),
    **{"OpaqueUnaryFn_sqrt": np.sqrt, "OpaqueUnaryFn_log2": np.log2},
}


def size_tests(
    conditions: Iterable[Any], places: Mapping[Any, Axes], captured: Mapping[Any, int]
) -> list[SizeTest]:
    """`conditions` are sympy's; the others give each symbol's axes and its size at capture."""
    tests = []
    for condition in dict.fromkeys(conditions):
        symbols = [symbol for symbol in places if symbol in condition.free_symbols]
        if not symbols or len(symbols) < len(condition.free_symbols):
            continue
        numbers = [abs(int(number)) for number in condition.atoms(sympy.Integer)]
        reach = max([_LEAST_REACH, *(2 * n for n in numbers if 2 * n <= _MOST_REACH)])
        holds = functools.partial(_holds, condition, symbols)
        axes, sizes = (tuple(own[symbol] for symbol in symbols) for own in (places, captured))
        tests.append(SizeTest(axes, sizes, holds, reach))  # type: ignore[arg-type]
    return tests


def _holds(condition: Any, symbols: Sequence[Any], sizes: Sequence[Any]) -> np.ndarray:
    known = dict(zip(symbols, sizes, strict=True))

    def value(term: Any) -> Any:
        if term.is_Atom:
            return known[term] if term.is_Symbol else int(term) if term.is_Integer else float(term)
        if (name := type(term).__name__) in _APPLIED:
            return _APPLIED[name](value(term.args[0]))
        return functools.reduce(_FOLDED[name], map(value, term.args))

    try:
        with np.errstate(all="ignore"):
            return np.asarray(value(condition), bool)
    except (KeyError, TypeError, OverflowError):
        print(f"The test {condition} cannot be evaluated, so it may fail at any size.")
        return np.zeros(np.broadcast(*sizes, 0).shape, bool)


def tests_of_a_call(
    network: Network, inputs: Sequence[TensorSpec], arguments: Sequence[torch.Tensor]
) -> list[SizeTest]:
    """For a trace, which keeps no record of them. A size is known by its value."""
    by_size: dict[int, Axes] = {}
    for spec, tensor in zip(inputs, arguments, strict=True):
        for axis in (axis for axis, size in enumerate(spec.shape) if size == DYNAMIC):
            size = tensor.shape[axis]
            by_size[size] = (*by_size.get(size, ()), (spec.name, axis))
    symbols = {size: sympy.Symbol(f"size_{size}", integer=True) for size in by_size}
    with torch.no_grad(), _WatchedSizes(symbols) as watched:
        network(*arguments)
    places = {symbols[size]: axes for size, axes in by_size.items()}
    return size_tests(watched.conditions, places, {s: size for size, s in symbols.items()})


class _WatchedSizes(torch.overrides.TorchFunctionMode):
    def __init__(self, symbols: Mapping[int, Any]) -> None:
        super().__init__()
        self.conditions: list[Any] = []
        self._symbols = symbols

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if isinstance(result, torch.Size):
            return torch.Size(map(self._watched, result))
        return self._watched(result) if function is torch.Tensor.size else result

    def _watched(self, size: int) -> int:
        return _Size(size, self._symbols[size], self.conditions) if size in self._symbols else size


def _computed(compute: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: _Size, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        left, right = (other, self) if swap else (self, other)
        value, term = compute(int(left), int(right)), compute(_term(left), _term(right))
        return _Size(value, term, self.conditions)

    return method


def _compared(compare: Callable[..., bool], relation: Any) -> Callable[..., Any]:
    def method(self: _Size, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        outcome, condition = compare(int(self), int(other)), relation(self.term, _term(other))
        self.conditions.append(condition if outcome else ~condition)
        return outcome

    return method


def _term(number: int) -> Any:
    return number.term if isinstance(number, _Size) else sympy.Integer(int(number))


class _Size(int):
    """A whole number that knows its formula, and notes what it is compared with."""

    term: Any
    conditions: list[Any]

    def __new__(cls, value: int, term: Any, conditions: list[Any]) -> _Size:
        size = super().__new__(cls, value)
        size.term, size.conditions = term, conditions
        return size

    def __reduce__(self) -> tuple[Any, ...]:
        """A model may keep a size, and be copied."""
        return int, (int(self),)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    __hash__ = int.__hash__
    __add__ = __radd__ = _computed(operator.add)
    __mul__ = __rmul__ = _computed(operator.mul)
    __sub__, __rsub__ = _computed(operator.sub), _computed(operator.sub, swap=True)
    __mod__, __rmod__ = _computed(operator.mod), _computed(operator.mod, swap=True)
    __floordiv__ = _computed(operator.floordiv)
    __rfloordiv__ = _computed(operator.floordiv, swap=True)
    __eq__, __ne__ = _compared(operator.eq, sympy.Eq), _compared(operator.ne, sympy.Ne)
    __lt__, __le__ = _compared(operator.lt, sympy.Lt), _compared(operator.le, sympy.Le)
    __gt__, __ge__ = _compared(operator.gt, sympy.Gt), _compared(operator.ge, sympy.Ge)
