"""Whole numbers that are computed at run time, with what is known of them at compile time.

A `Count` is a sum of multiples of atoms, so `n + (100 - n)` is the constant 100, and two sizes that
are computed alike are equal. Truth is 1 and falsehood 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

from mlflow_export.compiler.graph import Tensor


@dataclass(frozen=True)
class Atom:
    """An ONNX operator on `args`, or else the element of `tensor` at `place`."""

    low: int
    high: int
    op: str = ""
    args: tuple[Count, ...] = ()
    tensor: Tensor | None = None
    place: int = 0


class Count:
    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.constant = int(constant)
        self.terms = {atom: times for atom, times in (terms or {}).items() if times}
        ends = [sorted((atom.low * n, atom.high * n)) for atom, n in self.terms.items()]
        self.low = self.constant + sum(low for low, _ in ends)
        self.high = self.constant + sum(high for _, high in ends)
        self._key = self.constant, frozenset(self.terms.items())

    @classmethod
    def of(cls, value: Number | Atom) -> Count:
        if isinstance(value, Atom):
            return cls(value.low) if value.low == value.high else cls(0, {value: 1})
        return value if isinstance(value, Count) else cls(value)

    @property
    def is_known(self) -> bool:
        return not self.terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Count | int) and self._key == Count.of(other)._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: Number) -> Count:
        other = Count.of(other)
        added = {atom: self.terms.get(atom, 0) + n for atom, n in other.terms.items()}
        return Count(self.constant + other.constant, self.terms | added)

    def __sub__(self, other: Number) -> Count:
        return self + Count.of(other) * -1

    def __neg__(self) -> Count:
        return self * -1

    def __mul__(self, other: Number) -> Count:
        other = Count.of(other)
        if other.is_known:
            terms = {atom: n * other.constant for atom, n in self.terms.items()}
            return Count(self.constant * other.constant, terms)
        if self.is_known:
            return other * self
        ends = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return _atom("Mul", min(ends), max(ends), self, other)

    def __floordiv__(self, other: Number) -> Count:
        """For numbers that are not negative. Nothing divided by 0 is 0."""
        other = Count.of(other)
        if self.terms and other.terms:
            times = next(iter(self.terms.values())) // next(iter(other.terms.values()))
            if other.low and other * times == self:
                return Count(times)
        other = most(other, 1)
        parts, by = (self.constant, *self.terms.values()), other.constant
        if other.is_known and (self.is_known or not math.gcd(*parts) % by):
            return Count(self.constant // by, {atom: n // by for atom, n in self.terms.items()})
        return _atom("Div", self.low // other.high, self.high // other.low, self, other)

    def is_at_most(self, other: Number) -> bool:
        """Tell whether that is certain."""
        other = Count.of(other)
        return (
            (other - self).low >= 0
            or any(own.is_at_most(other) for own in self.args_of("Min"))
            or any(self.is_at_most(own) for own in other.args_of("Max"))
        )

    def args_of(self, op: str) -> tuple[Count, ...]:
        if self.constant or list(self.terms.values()) != [1]:
            return ()
        (atom,) = self.terms
        return atom.args if atom.op == op else ()


Number = Count | int


def _atom(op: str, low: int, high: int, *args: Count) -> Count:
    return Count.of(Atom(low, high, op, args))


def _pair(a: Number, b: Number) -> tuple[Count, Count]:
    """Put a constant last, so that `min(k, n)` is `min(n, k)`."""
    a, b = Count.of(a), Count.of(b)
    return (b, a) if a.is_known else (a, b)


def least(a: Number, b: Number) -> Count:
    a, b = _pair(a, b)
    if a.is_at_most(b) or b.is_at_most(a):
        return a if a.is_at_most(b) else b
    return _atom("Min", min(a.low, b.low), min(a.high, b.high), a, b)


def most(a: Number, b: Number) -> Count:
    a, b = _pair(a, b)
    if a.is_at_most(b) or b.is_at_most(a):
        return b if a.is_at_most(b) else a
    return _atom("Max", max(a.low, b.low), max(a.high, b.high), a, b)


def at_most(a: Number, b: Number) -> Count:
    a, b = Count.of(a), Count.of(b)
    if a.is_at_most(b) or (a - b).low > 0:
        return Count(a.is_at_most(b))
    return _atom("LessOrEqual", 0, 1, a, b)


def equal(a: Number, b: Number) -> Count:
    return least(at_most(a, b), at_most(b, a))


def negation(truth: Count) -> Count:
    return Count(1) - truth


def either(truth: Count, yes: Number, no: Number) -> Count:
    yes, no = Count.of(yes), Count.of(no)
    if truth.is_known or yes == no:
        return yes if truth.constant else no
    return _atom("Where", min(yes.low, no.low), max(yes.high, no.high), truth, yes, no)


def product(counts: Iterable[Count]) -> Count:
    """The constants come last, so that a product does not depend on where they stand."""
    return reduce(Count.__mul__, sorted(counts, key=lambda own: own.is_known), Count(1))
