"""Chooses the rows to check on, and records the source's answers to them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.comparison.edges import breaks
from mlflow_export.errors import ExportError, UsageError, summarize
from mlflow_export.jobs.check_options import EDGE_KINDS
from mlflow_export.records.manifest import DYNAMIC, Limit
from mlflow_export.runtime.batching import count_rows, join_rows, run_in_batches, take_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import cast, dtype_name
from mlflow_export.samples import generate
from mlflow_export.samples.cases import PADDED_ORIGIN, USER_ORIGIN, Case
from mlflow_export.samples.fit import has_rows
from mlflow_export.samples.frames import within_types
from mlflow_export.sources.contract import Adapter
from mlflow_export.workers.record.edges.calls import Calls

RowShapes = Mapping[str, tuple[int, ...]]

_SEED = 20_240_229
_TRACED_ROWS = 2  # with one, torch.export takes the batch for a constant
_GOLDEN_ROWS = 8
_MAX_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_BYTES = 256 << 20
_LARGE_MODEL_BYTES = 20 << 20
_VALUES_A_CALL = 1 << 21
_OPEN_SIZES = (32, 64, 224, 8)  # tried in turn where nothing shows a dynamic size
_SORTED_OUT = 256
_SHUFFLED = "shuffled"
_SMOOTHED = "smoothed"


class Recorder:
    """Calls the source. Synthetic rows that it rejects are left out; it must accept the user's."""

    def __init__(self, adapter: Adapter, samples: Tensors | None, example: Tensors | None) -> None:
        self.cases: list[Case] = []
        self.warnings: list[str] = []
        self.edge_probes: dict[str, Tensors] = {}
        """The adapter's own edge rows by kind, which are not asked here."""
        files = (path for path in adapter.folder.rglob("*") if path.is_file())
        self.model_bytes = max(1, sum(path.stat().st_size for path in files))
        self._shuffled = False
        self._most_rows: int | None = None
        self._adapter = adapter
        self._rng = np.random.default_rng(_SEED)
        self._rejection: Exception | None = None
        # Where the inputs share no first axis, a "row" is the whole input of one call.
        self._whole_calls = not has_rows(adapter.inputs)
        self._inputs = adapter.inputs
        if self._whole_calls:
            self._inputs = tuple(
                spec.model_copy(update={"shape": (1, *spec.shape)}) for spec in adapter.inputs
            )
            samples, example = (
                None if rows is None else {name: a[np.newaxis] for name, a in rows.items()}
                for rows in (samples, example)
            )
        self._batch = self._inputs[0].shape[0]
        self.batched = not self._whole_calls
        self._samples, self._example = samples, example
        seen = example if samples is None else samples
        self._generator = generate.Generator(
            self._inputs, adapter.hints(), seen, samples is not None, self._rng
        )

    def record(self, fixed_shapes: Sequence[Mapping[str, tuple[int, ...]]]) -> Tensors:
        """Fill `cases`, and return other rows for the converter to trace."""
        traced = self._batch if self._batch > 0 else _TRACED_ROWS
        if self._samples is not None:
            self._require(USER_ORIGIN, self._within_limits(self._samples))
        if self._example is not None and not self._try("example", self._example):
            self.warnings.append(
                f"The model rejects its own input example ({self._reason()}), which was not used."
            )
        rows = self._first_accepted(traced)
        trace, rows = take_rows(rows, slice(traced)), take_rows(rows, slice(traced, None))
        if self._adapter.tabular:
            self._add_awkward_values(rows)
        for origin, probe in self._adapter.probes(rows, self._rng).items():
            if origin in EDGE_KINDS:
                self.edge_probes[origin] = probe
            elif not self._try(origin, probe) and (valid := self._valid(probe, _SORTED_OUT // 4)):
                self._try(origin, valid)
        self._add_other_sizes({name: array.shape[1:] for name, array in rows.items()}, fixed_shapes)
        return self._one_call(trace)

    def call(self, inputs: Tensors, predict: Callable[[Tensors], Tensors] | None = None) -> Tensors:
        """The source's answer to a case's inputs; or that of `predict`, called in its place."""
        if self.batched and self._batch > 0:
            return run_in_batches(predict or self._predict, inputs, self._batch)
        if self._most_rows is not None and count_rows(inputs) > self._most_rows:
            return run_in_batches(predict or self._predict, inputs, self._most_rows)
        return (predict or self._predict)(inputs)

    def keep_within(self, limits: Sequence[Limit]) -> None:
        """Ask again in smaller batches, and drop the sizes past a limit, but for the samples."""
        highs = [int(limit.high) for limit in limits if limit.axis == 0 and limit.high]
        if highs and self.batched:
            most = self._most_rows = min(highs)
            parts = [
                case.part(start, min(start + most, case.rows))
                for case in self.cases
                for start in range(0, case.rows, most)
            ]
            self.cases = [replace(part, outputs=self.call(part.inputs)) for part in parts]
        sizes = [limit for limit in limits if limit.axis]
        self.cases = [
            case
            for case in self.cases
            if not breaks(case, limits) or (case.origin == USER_ORIGIN and breaks(case, sizes))
        ]

    def as_call(self, row: Tensors) -> Tensors:
        """The inputs of a case that is made of one row."""
        return row if self.batched else self._one_call(row)

    def smoothed(self, drawn: Sequence[Case]) -> list[Case]:
        """The source's answers to these rows made smooth, as pictures and signals are."""
        inputs = [generate.smoothed(case.inputs) for case in drawn]
        starts = itertools.accumulate((case.rows for case in drawn), initial=0)
        try:
            return [
                Case(_SMOOTHED, n, own, self.call(own))
                for n, own in zip(starts, inputs, strict=False)
            ]
        except Exception as error:
            print(f"The model rejects the smoothed rows: {summarize(error)}")
            return []

    def golden(self, from_samples: bool) -> list[Case]:
        """A few rows of each origin that may be published."""
        cases = self.cases
        if self._samples is not None and not from_samples:
            # Shuffled rows, and all that are derived from them, hold the samples' own values.
            cases = [
                case
                for case in cases
                if case.origin == "example"
                or not (self._shuffled or case.origin in (USER_ORIGIN, PADDED_ORIGIN))
            ]
        return [case.head(_GOLDEN_ROWS) if self.batched else case for case in cases]

    def _first_accepted(self, traced: int) -> Tensors:
        """Record the first kind of synthetic rows that the source accepts, less those to trace."""
        for origin, drawn in self._kinds_of_rows(traced):
            rows: Tensors | None = drawn
            if not self._try(origin, take_rows(drawn, slice(traced, None))):
                rows = self._valid(drawn, _SORTED_OUT)
                if not (rows and self._try(origin, take_rows(rows, slice(traced, None)))):
                    continue
            self._shuffled = origin == _SHUFFLED
            return rows or drawn
        raise UsageError(
            f"The model rejects synthetic rows that follow its signature ({self._reason()}).\n"
            "Pass a few real rows with --samples FILE, or log the model with an input example."
        )

    def _valid(self, rows: Tensors, most: int) -> Tensors | None:
        """Those of the first rows that the source answers, if it is one that checks each row."""
        if not self._adapter.validates_rows:
            return None
        calls, count = Calls(self._predict, by_row=True), min(most, count_rows(rows))
        kept = [n for n in range(count) if calls.accepts(take_rows(rows, slice(n, n + 1)))]
        return take_rows(rows, np.array(kept)) if len(kept) >= max(count // 5, 4) else None

    def _kinds_of_rows(self, traced: int) -> Iterator[tuple[str, Tensors]]:
        generator = self._generator
        tried: list[RowShapes] = []
        for size in _OPEN_SIZES:
            if (shapes := generator.row_shapes(size)) in tried:
                continue
            tried.append(shapes)
            count = traced + self._row_count(shapes)
            yield "generated", generator.draw(count, shapes)
            if generator.seen is None:
                yield "generated", generator.draw(count, shapes, cautious=True)
            else:
                yield _SHUFFLED, generator.shuffled(count)

    def _row_count(self, shapes: RowShapes) -> int:
        values = sum(math.prod(shape) for shape in shapes.values())
        most = 256 if self._adapter.tabular else 64 if self.model_bytes < _LARGE_MODEL_BYTES else 12
        return max(8, min(most, (1 << 20) // max(values, 1)), 2 * self._batch)

    def _add_awkward_values(self, rows: Tensors) -> None:
        floats = [name for name, array in rows.items() if array.dtype.kind == "f"]
        texts = [name for name, array in rows.items() if array.dtype.kind == "U"]
        if floats:
            self._try("rounded", generate.rounded(rows, self._rng))
        few = take_rows(rows, slice(64))
        for origin, names, value in (
            ("missing", floats, np.nan),
            ("missing", texts, ""),
            ("unseen", texts, generate.UNSEEN_CATEGORY),
        ):
            if not names or self._try(origin, generate.with_value(few, names, value, self._rng)):
                continue
            # A pipeline may impute some columns and not others.
            for name in names[:100] if len(names) > 1 else ():
                self._try(origin, generate.with_value(few, [name], value, self._rng))

    def _add_other_sizes(
        self, shapes: RowShapes, fixed_shapes: Sequence[Mapping[str, tuple[int, ...]]]
    ) -> None:
        def grown(grow: Callable[[int], int]) -> RowShapes:
            return {
                spec.name: tuple(
                    grow(size) if declared == DYNAMIC else size
                    for size, declared in zip(shapes[spec.name], spec.shape[1:], strict=True)
                )
                for spec in self._inputs
            }

        if any(DYNAMIC in spec.shape[1:] for spec in self._inputs):
            growths = (lambda n: n + 3, lambda n: n + 32, lambda n: 2 * n, lambda n: max(n // 2, 1))
            draws = (self._generator.draw(3, grown(grow)) for grow in growths)
            if not any(self._try("resized", rows) for rows in draws):
                self.warnings.append(
                    "The model declares a dynamic size, but rejects the other sizes that were "
                    f"tried ({self._reason()}), so only one was checked."
                )
        padded_to: list[RowShapes] = []
        for fixed in fixed_shapes:
            skip = 0 if self._whole_calls else 1
            wanted = {n: fixed[n][skip:] if n in fixed else shape for n, shape in shapes.items()}
            count = 8 if self.batched or self._whole_calls else next(iter(fixed.values()))[0]
            if wanted != shapes or not self.batched:
                self._try("fixed", self._generator.draw(count, wanted), whole=not self.batched)
            if wanted not in padded_to:
                padded_to.append(wanted)
                self._add_padded("padded example", self._example, wanted)
                self._add_padded(PADDED_ORIGIN, self._samples, wanted)

    def _add_padded(self, origin: str, rows: Tensors | None, shapes: RowShapes) -> None:
        """Each row that fits keeps its number, by which its true answer is found."""
        if rows is None or not self._adapter.padded(rows, shapes):
            return
        each = [
            self._adapter.padded(take_rows(rows, slice(row, row + 1)), shapes)
            for row in range(count_rows(rows))
        ]
        for fits, run in itertools.groupby(enumerate(each), key=lambda pair: bool(pair[1])):
            numbers, parts = zip(*run, strict=True)
            if fits:
                self._try(origin, join_rows(parts), first_row=numbers[0])

    def _within_limits(self, samples: Tensors) -> Tensors:
        rows = count_rows(samples)
        row_bytes = sum(array.nbytes for array in samples.values()) / rows
        limit = max(1, min(_MAX_SAMPLE_ROWS, int(_MAX_SAMPLE_BYTES / row_bytes)))
        if rows > limit:
            self.warnings.append(f"Only the first {limit:,} of the {rows:,} samples were used.")
        return take_rows(samples, slice(limit))

    def _require(self, origin: str, rows: Tensors) -> None:
        if not self._try(origin, rows):
            raise UsageError(
                f"The model itself rejects the samples ({self._reason()}).\n"
                "Pass rows that its own predict call accepts."
            )

    def _try(
        self, origin: str, rows: Tensors, whole: bool = False, first_row: int | None = None
    ) -> bool:
        if first_row is None:
            first_row = sum(case.rows for case in self.cases if case.origin == origin)
        rows, cases = within_types(rows, self._inputs), []
        try:
            for start, stop in self._calls(rows, whole):
                part = take_rows(rows, slice(start, stop))
                cases += self._answer(origin, first_row + start, part)
        except ExportError:
            raise
        except Exception as error:
            print(f"The model rejects the {origin} rows: {summarize(error)}")
            self._rejection = error
            return False
        self.cases += cases
        return True

    def _calls(self, rows: Tensors, whole: bool) -> Iterator[tuple[int, int]]:
        """Split rows into calls: of one row, of a few, and of as many as memory allows."""
        total = count_rows(rows)
        values = max(1, sum(array[:1].size for array in rows.values()))
        most = max(4, min(1024, _VALUES_A_CALL // values))
        first = [] if whole else [1, min(7, max(total // 2 - 1, 1) | 1, most)]
        start = 0
        while start < total:
            stop = min(total, start + (first.pop(0) if first else total if whole else most))
            yield start, stop
            start = stop

    def _answer(self, origin: str, index: int, inputs: Tensors) -> list[Case]:
        if self._batch <= 0:
            outputs = self._predict(inputs)
            self._note_rows(outputs, count_rows(inputs))
            return [Case(origin, index, inputs, outputs)]
        if self.batched and not self.cases:
            self._note_rows(self._predict(self._one_call(inputs)), self._batch)
        if self.batched:
            return [Case(origin, index, inputs, self.call(inputs))]
        calls = {
            index + offset: self._one_call(take_rows(inputs, slice(offset, None)))
            for offset in range(0, count_rows(inputs), self._batch)
        }
        return [Case(origin, row, call, self._predict(call)) for row, call in calls.items()]

    def _note_rows(self, outputs: Tensors, rows: int) -> None:
        if any(array.shape[:1] != (rows,) for array in outputs.values()):
            self.batched = False

    def _one_call(self, rows: Tensors) -> Tensors:
        """The first rows, as one call takes them."""
        if self._whole_calls:
            return {name: np.asarray(array[0]) for name, array in rows.items()}
        if self._batch > 0:
            return take_rows(rows, np.arange(self._batch) % count_rows(rows))
        return rows

    def _predict(self, inputs: Tensors) -> Tensors:
        # Copies, because a model may write to its input, or reuse its output's memory.
        return as_tensors(self._adapter.predict({n: array.copy() for n, array in inputs.items()}))

    def _reason(self) -> str:
        assert self._rejection is not None
        return summarize(self._rejection, 300)


def as_tensors(answers: Mapping[str, Any]) -> Tensors:
    arrays = {name: np.array(values) for name, values in answers.items()}
    return {name: cast(array, dtype_name(array)) for name, array in arrays.items()}
