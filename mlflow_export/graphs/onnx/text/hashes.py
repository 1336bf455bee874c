"""The step `hash` in ONNX Runtime's operators, so that a CatBoost graph takes the strings itself.

No operator gives a string's bytes. But `Tokenizer` splits it into characters, and `MurmurHash3` of
up to four bytes can be undone. The rest is int64 arithmetic, which wraps around.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import ML_DOMAIN, STRING, Builder, Tensor, concat
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.graphs.onnx.recipes import recipe_nodes, recipe_of
from mlflow_export.graphs.onnx.text.inputs import spellings
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime import cityhash
from mlflow_export.runtime.blanks import RESERVED

_BITWISE_OPSET = 18
_CONTRIB = "com.microsoft"
_LOW = (1 << 32) - 1


def write_hashes(model: ir.Model, inputs: Sequence[TensorSpec]) -> None:
    """Replace the recipes that only hash. All columns go through one copy of the arithmetic."""
    graph, halves = model.graph, {}
    for node in recipe_nodes(graph):
        step, *others = json.loads(node.attributes.get_string("steps") or "")
        if step["op"] == "hash" and not others:
            halves[node] = step["half"], recipe_of(node.inputs[0])
    if not halves or graph.opset_imports[""] < _BITWISE_OPSET:
        return
    graph.opset_imports.setdefault(ML_DOMAIN, 3)
    graph.opset_imports[_CONTRIB] = 1
    builder = Builder(graph)
    builder.scope = "hash"
    places: dict[str, int] = {}
    columns: list[tuple[Tensor, Tensor]] = []
    for node, (_, recipe) in halves.items():
        assert recipe is not None and node.inputs[0] is not None
        if places.setdefault(recipe.model_dump_json(), len(places)) == len(columns):
            column = builder.wrap(node.inputs[0]).reshape(-1, 1)
            columns.append(_as_text(column, spellings(recipe, inputs)))
    texts, present = (concat(parts) for parts in zip(*columns, strict=True))
    hashes = _Number(hashed(texts.reshape(-1)).reshape(-1, len(columns)))
    both = [((hashes >> shift & 0xFFFF) + 1).tensor * present for shift in (0, 16)]
    for node, (half, recipe) in halves.items():
        assert recipe is not None
        replace_node(builder, node, [both[half].take([places[recipe.model_dump_json()]])])
    graph.sort()


def _as_text(column: Tensor, spelled: Mapping[str, str]) -> tuple[Tensor, Tensor]:
    """The text to hash, and whether there is one."""
    if column.dtype != STRING:
        wide = column.cast(np.float64)
        fits = (wide >= -(2.0**63)) & (wide < 2.0**63) if column.dtype.kind == "f" else wide >= wide
        return column.cast(np.int64).cast(STRING), fits.cast(np.int64)
    kinds = {own[kind]: 2 * (kind == "empty") for own in (RESERVED, spelled) for kind in RESERVED}
    table = {"keys_strings": list(kinds), "values_int64s": list(kinds.values()), "default_int64": 1}
    (kind,) = column.builder.node("LabelEncoder", [column], [np.int64], ML_DOMAIN, **table)
    return column.replace(kind > 1, ""), (kind > 0).cast(np.int64)


@dataclass(frozen=True)
class _Number:
    """An int64 tensor that computes as an unsigned one, under the operators of Python's `int`."""

    tensor: Tensor

    def operand(self, other: _Number | int) -> Tensor:
        if isinstance(other, _Number):
            return other.tensor
        return self.tensor.like(np.array(other & cityhash.MASK, np.uint64).view(np.int64))

    def _apply(self, op_type: str, other: _Number | int) -> _Number:
        return _Number(self.tensor.apply(op_type, self.operand(other)))

    def __add__(self, other: _Number | int) -> _Number:
        return self._apply("Add", other)

    __radd__ = __add__

    def __sub__(self, other: _Number | int) -> _Number:
        return self._apply("Sub", other)

    def __rsub__(self, other: int) -> _Number:
        return _Number(self.operand(other) - self.tensor)

    def __mul__(self, other: _Number | int) -> _Number:
        return self._apply("Mul", other)

    def __xor__(self, other: _Number | int) -> _Number:
        return self._apply("BitwiseXor", other)

    def __and__(self, other: int) -> _Number:
        return self if other == cityhash.MASK else self._apply("BitwiseAnd", other)

    def __lshift__(self, bits: _Number | int) -> _Number:
        return self * (1 << bits) if isinstance(bits, int) else self._shifted(bits, "LEFT")

    def __rshift__(self, bits: _Number | int) -> _Number:
        return self._shifted(bits, "RIGHT")

    def _shifted(self, bits: _Number | int, direction: str) -> _Number:
        amount = bits if isinstance(bits, int) else (bits & 63).tensor
        shifted = self.tensor.cast(np.uint64).apply("BitShift", amount, direction=direction)
        return _Number(shifted.cast(np.int64))


def hashed(texts: Tensor) -> Tensor:
    """CityHash64 of a vector of strings, as a matrix of one column."""
    data, size = _bytes(texts)
    text = _text(data, size)
    result = cityhash.of_state(_after_blocks(data, size, cityhash.first_state(text)))
    for most, formula in reversed(cityhash.BY_SIZE.items()):
        result = _Number(result.tensor.replace(size < most + 1, result.operand(formula(text))))
    return result.tensor


def _text(data: Tensor, size: Tensor) -> cityhash.Text:
    """A formula for longer texts reads at negative places, which count from the row's end."""

    @functools.cache
    def word(start: _Number | int) -> _Number:
        if isinstance(start, int):
            own = data.slice(start, start + 8, axis=1)
        else:
            own = data.take_along(start.tensor + np.arange(8))
        return _Number(own @ 256 ** np.arange(8)[:, None])

    return cityhash.Text(_Number(size), word)


def _after_blocks(data: Tensor, size: Tensor, state: Sequence[_Number]) -> tuple[_Number, ...]:
    outer, blocks = size.builder, (size - 1) / cityhash.BLOCK
    int64, flag = ir.DataType.INT64, ir.DataType.BOOL
    block, goes_on = ir.val(outer.name("block"), int64, []), ir.val(outer.name("on"), flag, [])
    carried = [ir.val(outer.name("state"), int64, [None, 1]) for _ in state]
    body = ir.Graph([block, goes_on, *carried], [], nodes=[], name="block")
    body.opset_imports[""] = outer.opset
    inner = Builder(body)
    inner.scope = "hash block"
    number, before = inner.wrap(block), tuple(_Number(inner.wrap(value)) for value in carried)
    start = _Number(inner.wrap(size.value) * 0 + number * cityhash.BLOCK)
    after = cityhash.next_state(_text(inner.wrap(data.value), size), start, before)
    is_own = number < inner.wrap(blocks.value)
    body.outputs.append(inner.wrap(goes_on).apply("Identity").value)
    for old, new in zip(before, after, strict=True):
        body.outputs.append(old.tensor.replace(is_own, new.tensor).value)
    given = [blocks.reshape(-1).reduce("Max", 0), None, *(own.tensor for own in state)]
    return tuple(map(_Number, outer.node("Loop", given, [np.int64] * len(state), body=body)))


def _bytes(texts: Tensor) -> tuple[Tensor, Tensor]:
    """Each text's UTF-8 as a row that ends in at least a block of zeros, and its size."""
    builder = texts.builder
    # One more text, so that there is a character even if all are empty.
    extended = builder.op("Concat", texts, builder.constant(["."]), axis=0)
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    (characters,) = builder.node("Tokenizer", [extended], [STRING], _CONTRIB, **settings)
    packed, counts = character_bytes(characters.slice(0, -1, axis=0))
    starts = builder.op("CumSum", counts, counts.like(1), exclusive=1)
    parts = (_Number(packed.unsqueeze(2) / 256 ** np.arange(4)) & 255).tensor.reshape(0, -1)
    places = (starts.unsqueeze(2) + np.arange(4)).reshape(0, -1)
    zeros = (parts * 0).apply("Pad", [0, 0, 0, cityhash.BLOCK])
    data = zeros.apply("ScatterElements", places, parts, axis=1, reduction="add")
    return data, counts.reduce("Sum", keep=True)


def character_bytes(characters: Tensor) -> tuple[Tensor, Tensor]:
    """The UTF-8 of each character as one number, and how many bytes that is; 0 and 0 for "".

    Before its last mixing, MurmurHash3 of up to three bytes is `seed ^ scrambled bytes ^ count`.
    So two seeds tell those from four bytes, and only the right count gives valid UTF-8.
    """

    def state(seed: int) -> _Number:
        (own,) = characters.builder.node(
            "MurmurHash3", [characters], [np.uint32], _CONTRIB, seed=seed, positive=1
        )
        x = _Number(own.cast(np.int64))
        x = _divided(x ^ x >> 16, 0xC2B2AE35)
        x = _divided(x ^ x >> 13 ^ x >> 26, 0x85EBCA6B)
        return x ^ x >> 16

    def unscrambled(x: _Number) -> _Number:
        return _divided(_rotated(_divided(x, 0x1B873593), 15), 0xCC9E2D51)

    plain = state(0)
    is_short = (plain ^ state(1)).tensor.equals(1)
    tests: dict[int, Callable[[_Number], Tensor]] = {
        3: lambda x: is_short,
        2: lambda x: is_short & (x & 0xFFFFC0E0).tensor.equals(0x80C0),
        1: lambda x: is_short & (x.tensor < 0x80),
    }
    packed = unscrambled(_rotated(_divided((plain ^ 4) - 0xE6546B64, 5), 13)).tensor
    counts = packed.like(4)
    for count, test in tests.items():
        fits = test(own := unscrambled(plain ^ count))
        packed, counts = packed.replace(fits, own.tensor), counts.replace(fits, count)
    is_empty = is_short & plain.tensor.equals(0)
    return packed.replace(is_empty, 0), counts.replace(is_empty, 0)


def _divided(x: _Number, odd: int) -> _Number:
    """In 32 bits."""
    return x * pow(odd, -1, 1 << 32) & _LOW


def _rotated(x: _Number, bits: int) -> _Number:
    return (x >> bits ^ x << (32 - bits)) & _LOW
