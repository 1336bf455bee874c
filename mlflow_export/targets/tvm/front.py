"""The C between a library's callers and its graph: recipes, guards, and the source's rejections.

The logic is in native/recipes/. This writes one model's tables for it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import Feature, GraphInput, Guard, Limit, Recipe, TensorSpec
from mlflow_export.targets.tvm.interface import Interface, render
from mlflow_export.targets.tvm.recipe_steps import coding_step, native_step
from mlflow_export.targets.tvm.rules import allowed_ranges
from mlflow_export.targets.tvm.toolchain import NATIVE, Toolchain

SOURCES = NATIVE / "recipes"
_MADE_TYPES = ("bool", "int32", "int64", "float32", "float64")
_READ_TYPES = (*_MADE_TYPES, "int8", "uint8", "int16", "uint16", "uint32")


@dataclass(frozen=True)
class Front:
    inputs: tuple[TensorSpec, ...]
    """The caller's."""
    graph_inputs: tuple[GraphInput, ...]
    """In the compiled graph's order."""
    guards: tuple[Guard, ...] = ()
    rejected: tuple[Limit, ...] = ()

    @property
    def is_needed(self) -> bool:
        is_plain = [s.name for s in self.inputs] == [s.name for s in self.graph_inputs]
        is_plain &= not any(spec.features for spec in self.graph_inputs)
        return not is_plain or bool(self.guards) or any(self.enforced())

    def place_of(self, name: str) -> tuple[int, int, TensorSpec]:
        """The number of the buffer that holds an input, its first column there, and its spec."""
        return next(
            (number, column, part)
            for number, spec in enumerate(self.inputs)
            for column, part in enumerate(spec.parts or (spec,))
            if part.name == name
        )

    def enforced(self) -> Iterator[Limit]:
        """Sizes are fixed, and a string that the source rejects fails a guard."""
        dtypes = {part.name: part.dtype for spec in self.inputs for part in spec.parts or (spec,)}
        return (r for r in self.rejected if r.axis is None and dtypes.get(r.input) in _READ_TYPES)


def graph_name(name: str) -> str:
    """Prefixes the functions of the graph behind the front of the library `name`."""
    return f"{name}_graph"


def compile_front(
    front: Front, interface: Interface, toolchain: Toolchain, block_rows: int
) -> list[Path]:
    """Return the object files that define the library's C interface by the graph's functions."""
    tables = toolchain.work / "front_tables.c"
    outputs = interface.outputs if interface.rows else ()
    source = tables_source(front, interface.name, len(interface.outputs), outputs, block_rows)
    tables.write_text(source)
    has_steps = any(spec.features for spec in front.graph_inputs)
    sources = (
        sorted(SOURCES.glob("*.c")) if has_steps else [SOURCES / "front.c", SOURCES / "recipes.c"]
    )
    return [*map(toolchain.compile, sources), toolchain.compile(tables, [SOURCES])]


def tables_source(
    front: Front,
    name: str,
    output_count: int,
    batched_outputs: Sequence[TensorSpec] = (),
    block_rows: int = 0,
) -> str:
    """With `batched_outputs`, the caller's, the library has `<name>_run_batch`."""
    tables = _Tables(front)
    graph_inputs = [tables.graph_input(spec) for spec in front.graph_inputs]
    rules = [tables.rule(limit) for limit in front.enforced()]
    has_rows = front.guards or any(spec.features for spec in front.graph_inputs)
    rows = front.graph_inputs[0].shape[0] if has_rows or batched_outputs else 1
    return render(
        "recipes/tables.c.j2",
        name=name,
        graph=graph_name(name),
        rows=rows,
        most_rows=max(rows, block_rows),
        batched=(*front.inputs, *batched_outputs) if batched_outputs else (),
        input_count=len(front.inputs),
        output_count=output_count,
        graph_inputs=graph_inputs,
        guards=front.guards,
        rules=rules,
        arrays=tables.arrays,
        steps=tables.steps,
        recipes=tables.recipes,
        functions=sorted({step["function"] for step in tables.steps}),
    )


class _Tables:
    """Collects the rows that tables.c.j2 writes. Arrays with equal content are stored once."""

    def __init__(self, front: Front) -> None:
        self._front = front
        self.arrays: dict[tuple[str, Sequence[int]], str] = {}
        self.steps: list[dict[str, Any]] = []
        self.recipes: list[dict[str, Any]] = []

    def graph_input(self, spec: GraphInput) -> dict[str, Any]:
        if not spec.features:
            return {"given": [own.name for own in self._front.inputs].index(spec.name)}
        for feature in spec.features:
            self._require_supported(feature, spec.dtype)
        recipes = [self._recipe(feature) for feature in spec.features]
        first = len(self.recipes)
        self.recipes += recipes
        return {"given": None, "first_recipe": first, "width": len(recipes), "dtype": spec.dtype}

    def rule(self, limit: Limit) -> dict[str, Any]:
        number, column, part = self._front.place_of(limit.input)
        spec = self._front.inputs[number]
        width = spec.shape[-1] if spec.shape else 1
        columns: Iterable[int] = [column] if spec.parts else limit.columns or range(width)
        ranges = allowed_ranges(limit, spec.dtype)
        return {
            "input": number,
            "dtype": spec.dtype,
            "elements": math.prod(spec.shape),
            "row_elements": math.prod(spec.shape[1:]),
            "width": width,
            "columns": self._numbers(own % width for own in columns),
            "allowed": self._array("int64_t", tuple(itertools.chain(*ranges))),
            "range_count": len(ranges),
            "reason": f"Input '{part.name}': {limit.reason}",
        }

    def _require_supported(self, feature: Feature, dtype: str) -> None:
        given = self._front.place_of(feature.input)[2].dtype
        last = feature.steps[-1]["op"] if feature.steps else given
        cuts = last.startswith(("number", "float")) and dtype.startswith("int")
        if dtype not in _MADE_TYPES or given not in (*_READ_TYPES, "string") or cuts:
            raise UnsupportedError(
                f"A compiled library cannot make {dtype} of input '{feature.input}' ({given})."
                "\nUse --to onnx or openvino."
            )

    def _recipe(self, recipe: Recipe) -> dict[str, Any]:
        number, column, part = self._front.place_of(recipe.input)
        made = [(native_step(step), step.get("other")) for step in recipe.steps]
        if isinstance(recipe, Feature) and recipe.coding is not None:
            made.append((coding_step(recipe.coding), None))
        steps = [
            {
                "function": step.function,
                "on_missing": step.on_missing,
                "texts": [self._texts(own) for own in step.texts],
                "numbers": [self._numbers(own) for own in step.numbers],
                "other": other and self._other(Recipe.model_validate(other)),
                "reason": step.reason and f"Input '{part.name}': {step.reason}",
            }
            for step, other in made
        ]
        self.steps += steps
        return {
            "input": number,
            "dtype": part.dtype,
            "width": math.prod(self._front.inputs[number].shape[1:]),
            "column": column + recipe.column,
            "null": "none" if part.blanks and part.blanks.none == "" else "nan",
            "empty": "text" if part.blanks else "nan",
            "not_utf8": f"Input '{part.name}': It is not valid Unicode in UTF-8.",
            "first_step": len(self.steps) - len(steps),
            "step_count": len(steps),
        }

    def _other(self, recipe: Recipe) -> int:
        own = self._recipe(recipe)
        self.recipes.append(own)
        return len(self.recipes) - 1

    def _texts(self, texts: Sequence[str]) -> dict[str, Any]:
        encoded = [text.encode() for text in texts]
        starts = tuple(itertools.accumulate(map(len, encoded), initial=0))
        return {
            "bytes": self._array("char", b"".join(encoded)),
            "starts": self._array("uint32_t", starts),
            "count": len(encoded),
        }

    def _numbers(self, numbers: Iterable[int]) -> dict[str, Any]:
        items = tuple(map(int, numbers))
        return {"symbol": self._array("int32_t", items), "count": len(items)}

    def _array(self, kind: str, items: Sequence[int]) -> str:
        return self.arrays.setdefault((kind, items), f"array_{len(self.arrays)}")
