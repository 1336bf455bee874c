"""What the adapters share whose graph is written before the source is asked anything."""

from __future__ import annotations

import contextlib
import functools
import io
import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.graphs.onnx.recipes import date_formats
from mlflow_export.graphs.onnx.splits import split_values
from mlflow_export.records.manifest import Blanks, TensorSpec
from mlflow_export.runtime.batching import count_rows, join_rows, take_rows
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples import generate
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.tabular.rules.graph import Draft
from mlflow_export.sources.tabular.strings import awkward_strings

_MOST_ROWS = 4096  # lowered trees hold a few values for each row and tree
_VALUES_A_CALL = 1 << 22
_FEW_PIECES = re.compile(r"\.str accessor|^Columns must be same length as key|^\d+$")


class DraftedAdapter(Adapter):
    """The draft shows which rows the check should try."""

    tabular = True

    @abstractmethod
    def _translate(self, opset: int) -> Draft: ...

    def _with_blanks(self) -> tuple[TensorSpec, ...]:
        has_strings = any(spec.dtype == "string" for spec in self.inputs)
        found = self._draft.translation.blanks if has_strings else {}
        return tuple(
            spec.model_copy(update={"blanks": Blanks(**found[spec.name])})
            if spec.name in found
            else spec
            for spec in self.inputs
        )

    @property
    def validates_rows(self) -> bool:
        return self._draft.translation.is_traced

    @property
    def _index(self) -> Literal["any", "rising", "from_zero"]:
        needs = self._draft.translation.index
        return "from_zero" if "from_zero" in needs else "rising" if needs else "any"

    @property
    def _most_rows(self) -> int:
        return max(1, min(_MOST_ROWS, _VALUES_A_CALL // self._draft.translation.widest))

    @functools.cached_property
    def _draft(self) -> Draft:
        return self._translate(DEFAULT_OPSET)

    @functools.cached_property
    def _split_values(self) -> dict[generate.Cell, np.ndarray]:
        found = split_values(self._draft.model.graph)
        return {(self.inputs[number].name, column): v for (number, column), v in found.items()}

    def hints(self) -> generate.Hints:
        notes = self._draft.translation
        typical = {cell: _range_of(values) for cell, values in self._split_values.items()}
        columns = [s.name for s in self.inputs if s.dtype == "string" and s.shape[1:] == (1,)]
        words = {name: notes.guesses.get((name, 0), ()) for name in columns if notes.is_traced}
        graph = self._draft.model.graph
        names = {
            value.name: spec.name for value, spec in zip(graph.inputs, self.inputs, strict=False)
        }
        formats = {names[name]: own for name, own in date_formats(graph).items()}
        return generate.Hints(
            date_formats={name: own for name, own in formats.items() if name in columns},
            choices={name: [w for w in own if isinstance(w, str)] for name, own in words.items()},
            feature_choices=notes.choices,
            typical=typical | notes.typical,
            split=set(typical),
        )

    def probes(self, rows: Tensors, rng: np.random.Generator) -> Mapping[str, Tensors]:
        notes = self._draft.translation
        numeric = {
            cell for cell in (*notes.choices, *notes.missing) if rows[cell[0]].dtype.kind in "iuf"
        }
        wanted: dict[str, dict[tuple[str, int], Any]] = {
            "thresholds": {c: v for c, v in self._split_values.items() if c not in notes.choices},
            "unseen": {c: [max(v) + 7] for c, v in notes.choices.items() if v and c in numeric},
            "categories": dict(notes.guesses),
            "missing": {cell: [marker] for cell, marker in notes.missing.items()},
        }
        found = {
            origin: generate.with_feature_values(rows, values, rng)
            for origin, values in wanted.items()
            if values
        }
        strings = awkward_strings(rows, self.inputs, notes.choices)
        return found | ({"strings": strings} if strings else {})

    def _in_groups(
        self, ask: Callable[[Tensors], Tensors], inputs: Tensors, keys: Sequence[np.ndarray] = ()
    ) -> Tensors:
        """Ask users' code about the rows together that have the same `keys`, and the same Nones.

        One None makes pandas keep a whole column as objects, for which some methods differ. And
        one category outside ASCII makes XGBoost misread the other categories of its batch.
        """
        rows, spelled = count_rows(inputs), self._draft.translation.blanks
        nones = ((inputs[n] == own["none"]).reshape(rows, -1).any(1) for n, own in spelled.items())
        texts = [inputs[name].reshape(rows, -1) for name in spelled]
        in_ascii = (np.array(["".join(row).isascii() for row in own]) for own in texts)
        table = [own.astype(str) for own in (np.zeros(rows, bool), *in_ascii, *keys, *nones)]
        groups = np.unique(table, axis=1, return_inverse=True)[1].ravel()
        places = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            parts = [self._in_company(ask, take_rows(inputs, own)) for own in places]
        return take_rows(join_rows(parts), np.argsort(np.concatenate(places)))

    @functools.cached_property
    def _longest_texts(self) -> Tensors:
        """For each string input, one row of the first that were answered."""
        return {}

    def _in_company(self, ask: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """pandas raises for a batch in which no row has a text, or enough pieces of one.

        Beside an ordinary row it answers the same rows, and those answers are the export's.
        """
        lengths = {n: self._lengths(own) for n, own in inputs.items() if own.dtype.kind == "U"}
        try:
            answer = self._asked(ask, inputs)
        except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as error:
            lacks_texts = not all(own.any() for own in lengths.values())
            if not self._longest_texts or not (lacks_texts or _FEW_PIECES.search(str(error))):
                raise
            other = {**take_rows(inputs, slice(1)), **self._longest_texts}
            return take_rows(ask(join_rows([inputs, other])), slice(-1))
        for name, own in lengths.items():
            if own.any():
                self._longest_texts.setdefault(name, inputs[name][[own.argmax()]])
        return answer

    @staticmethod
    def _lengths(texts: np.ndarray) -> np.ndarray:
        """For each row. A blank has none."""
        lengths = np.char.str_len(texts) * ~np.isin(texts, list(RESERVED.values()))
        return np.asarray(lengths.reshape(len(texts), -1).sum(axis=1))

    def _asked(self, ask: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """A tensor's bare `squeeze()` also takes the rows' axis off one row, so that is doubled."""
        if count_rows(inputs) > 1 or "tracing.steps" not in self._draft.model.graph.meta:
            return ask(inputs)
        return take_rows(ask(join_rows([inputs, inputs])), np.array([0]))

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        draft = self._draft
        self.warnings += draft.translation.warnings
        if opset not in (None, DEFAULT_OPSET) or draft.model.graph.outputs:
            draft = self._translate(opset or DEFAULT_OPSET)
        return draft.finish(self.inputs, outputs)


def _range_of(splits: np.ndarray) -> tuple[float, float]:
    """A feature's mean and spread, from the values at its thresholds. One alone has no spread."""
    mean, spread = float(splits.mean()), 1.5 * float(splits.std())
    return mean, spread if spread > 1e-6 * abs(mean) else abs(mean) / 20
