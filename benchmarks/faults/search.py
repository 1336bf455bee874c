"""Decides whether a fault changes an answer, by a long search that is apart from the check."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

from benchmarks.faults.rows import Rows, Tensors, numbers_in
from benchmarks.faults.subject import Subject
from mlflow_export.comparison.compare import differing_rows
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.records.manifest import DYNAMIC, Tolerance
from mlflow_export.runtime.batching import join_rows
from mlflow_export.samples.cases import Case

Predict = Callable[[Tensors], Tensors | None]

ROWS = 30_000
_TOLERANCE = DEFAULT_TOLERANCES["fp32"]
_STEADY = Tolerance(rtol=_TOLERANCE.rtol / 4, atol=_TOLERANCE.atol / 4)
_LAST_BITS = 2.0**-22


@dataclass(frozen=True)
class Witness:
    """A row on which the source and the clean graph agree, and the faulty graph does not."""

    inputs: Tensors
    want: Tensors
    got: Tensors | None

    def __str__(self) -> str:
        def shown(tensors: Tensors) -> str:
            rows = (a[0] for a in tensors.values())
            return ", ".join(np.array2string(a, 999, 9, threshold=12, edgeitems=2) for a in rows)

        got = "an error" if self.got is None else shown(self.got)
        return " ".join(f"{shown(self.inputs)} gives {got} for {shown(self.want)}".split())


class Search:
    def __init__(self, subject: Subject, rows: int = ROWS) -> None:
        self._subject, self._rows = subject, rows
        self._numbers = numbers_in(subject.clean)
        self._confirmed: dict[int, tuple[Case, np.ndarray] | None] = {}

    def witness(self, faulty: onnx.ModelProto) -> Witness | None:
        run = self._runner(faulty)
        for number, clean in enumerate(self._batches):
            got = run(clean.inputs)
            if got is not None and not self._differs(clean, got).any():
                continue
            if number not in self._confirmed:
                self._confirmed[number] = self._confirm(clean)
            if (confirmed := self._confirmed[number]) is None:
                continue
            source, counts = confirmed
            if got is not None:
                counts = counts & self._differs(clean, got) & self._differs(source, got)
            for row in np.flatnonzero(counts):
                own = source.part(row, row + 1)
                if (alone := run(own.inputs)) is None or self._differs(own, alone).any():
                    return Witness(own.inputs, own.outputs, alone)
        return None

    @functools.cached_property
    def _batches(self) -> list[Case]:
        """Rows that the clean graph answers, with its answers."""
        subject, run = self._subject, self._runner(self._subject.clean)
        usual = join_rows(
            [c.inputs for c in subject.ordinary if c.origin in ("example", "generated")]
        )
        free_axes = {
            spec.name: [axis for axis, size in enumerate(spec.shape) if axis and size == DYNAMIC]
            for spec in subject.adapter.inputs
        }
        rows, batches, count = Rows(usual, free_axes, self._numbers), [], 0
        while count < self._rows:
            if (answer := run(inputs := rows.batch())) is not None:
                batches.append(Case("search", count, inputs, answer))
                count += batches[-1].rows
        return batches

    def _confirm(self, clean: Case) -> tuple[Case, np.ndarray] | None:
        """The source's answers, and the rows that count: finite, right when clean, and steady."""
        adapter = self._subject.adapter
        if (answer := self._ask(adapter.predict, clean.inputs)) is None:
            return None
        source = Case("search", 0, clean.inputs, answer)
        counts = ~self._differs(source, clean.outputs)
        for array in (a for a in answer.values() if a.dtype.kind == "f"):
            counts &= np.isfinite(array.reshape(source.rows, -1)).all(axis=1)
        others = [self._ask(adapter.predict, self._nudged(clean.inputs, way)) for way in (1, -1)]
        others.append(self._ask(adapter.predict_in_float64, clean.inputs))
        for other in filter(None, others):
            counts &= ~self._differs(source, other, _STEADY)
        return source, counts

    def _nudged(self, inputs: Tensors, way: int) -> Tensors:
        """Move each value in its last bits, but for those that were meant exactly.

        They are the graph's own constants, and numbers with two decimals below 10,000. The
        direction follows from the value, so that equal values stay equal.
        """
        nudged = dict(inputs)
        for name, array in inputs.items():
            if array.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    short = array.astype(np.float64).round(2).astype(array.dtype) == array
                    meant = (short & (abs(array) < 1e4)) | np.isin(array, self._numbers)
                    is_odd = array.astype(np.float32).view(np.int32) % 2 == 1
                    moved = array * (1 + way * np.where(is_odd, _LAST_BITS, -_LAST_BITS))
                    nudged[name] = np.where(meant, array, moved).astype(array.dtype)
        return nudged

    def _differs(self, case: Case, got: Tensors, tolerance: Tolerance = _TOLERANCE) -> np.ndarray:
        if all(np.array_equal(want, got[name]) for name, want in case.outputs.items()):
            return np.zeros(case.rows, bool)
        return differing_rows(case, got, tolerance, self._subject.scales)

    def _runner(self, model: onnx.ModelProto) -> Predict:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        names, taken = [o.name for o in session.get_outputs()], session.get_inputs()

        def run(inputs: Tensors) -> Tensors:
            answers = session.run(names, {own.name: inputs[own.name] for own in taken})
            return dict(zip(names, answers, strict=True))

        return functools.partial(self._ask, run)

    def _ask(self, predict: Predict, inputs: Tensors) -> Tensors | None:
        """The answer in the source's types; None where there is none."""
        try:
            with warnings.catch_warnings(action="ignore"):
                answer = predict({name: array.copy() for name, array in inputs.items()})
                return {
                    name: np.asarray(answer[name]).astype(str if a.dtype.kind == "U" else a.dtype)
                    for name, a in self._subject.ordinary[0].outputs.items()
                }
        except Exception:
            return None
