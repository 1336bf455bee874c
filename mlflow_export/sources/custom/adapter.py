"""Models that have only MLflow's `python_function` flavor."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import ExportError
from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime import blanks
from mlflow_export.runtime.batching import count_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples import generate
from mlflow_export.samples.columns import positions_as_names
from mlflow_export.samples.frames import as_column
from mlflow_export.samples.specs import Data
from mlflow_export.sources.custom import calling, hints, private
from mlflow_export.sources.custom.answers import Answers
from mlflow_export.sources.tabular.drafted import DraftedAdapter
from mlflow_export.sources.tabular.rules import stand_ins
from mlflow_export.sources.tabular.rules.graph import Draft, translate
from mlflow_export.sources.tabular.rules.table import Table
from mlflow_export.tracing.blockers import Refusal
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.following.values import Rows, Scalar
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.broadcasting import array_of

_NO_PARAM = "a string param is missing"
_PARAM_TYPES = {
    **{"boolean": "bool", "integer": "int64", "long": "int64"},
    **{"float": "float64", "double": "float64", "string": "string"},
}


class PyfuncAdapter(DraftedAdapter):
    """A param is one more input, with its value in each row, unless the code needs it fixed."""

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        import mlflow.pyfunc

        super().__init__(folder, logged, options)
        self._loaded = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
        self._item = hints.hinted_item(self._loaded)
        self.logged = hints.with_columns(logged, self._item, folder)
        self._defaults = {param.name: param.default for param in logged.get_params_schema() or ()}
        self._free: dict[str, TensorSpec] = {}

    def built_in_params(self) -> dict[str, Any]:
        return {name: value for name, value in self._defaults.items() if name not in self._free}

    def reads_by_name(self, rows: pd.DataFrame) -> bool:
        """Only the code knows, so it is called with the names and without them."""

        def answer(names: list[str]) -> str | None:
            with contextlib.suppress(Exception):
                return str(np.asarray(self._loaded.predict(rows[:8].set_axis(names, axis=1))))
            return None

        named = answer(list(rows.columns))
        return named is not None and named != answer(positions_as_names(rows.shape[1]))

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        self._given = tuple(s.model_copy(update={"shape": (DYNAMIC, *s.shape[1:])}) for s in inputs)
        if open_sized := [spec.name for spec in self._given if DYNAMIC in spec.shape[1:]]:
            raise ExportError(
                f"Input '{open_sized[0]}' has rows of any size, and code is followed for one.\n"
                "Log the model with a signature in which only the first size is -1."
            )
        wanted = {
            param.name: self._param_input(param)
            for param in self.logged.get_params_schema() or ()
            if param.shape is None and getattr(param.dtype, "name", "") in _PARAM_TYPES
        }
        try:
            self._set_free(wanted)
        except Refusal:
            if not wanted:
                raise
            self._set_free({})
            for name, spec in wanted.items() if len(wanted) > 1 else ():
                with contextlib.suppress(Refusal):
                    self._set_free(self._free | {name: spec})
        return self._with_blanks()

    def _param_input(self, param: Any) -> TensorSpec:
        name = param.name + "_param" * any(param.name == spec.name for spec in self._given)
        columns = (name,) if self._given[0].columns else None
        return TensorSpec(
            name=name, dtype=_PARAM_TYPES[param.dtype.name], shape=(DYNAMIC, 1), columns=columns
        )

    def _set_free(self, free: dict[str, TensorSpec]) -> None:
        earlier = dict(vars(self))
        try:
            self._free, self.inputs = free, (*self._given, *free.values())
            self._draft = self._translate(DEFAULT_OPSET)
        except Refusal:
            vars(self).update(earlier)
            raise

    def _translate(self, opset: int) -> Draft:
        return translate(
            self._loaded, self.inputs, opset, {}, results=self._results, home=self.folder
        )

    def _results(self, loaded: Any, table: Table) -> dict[str, Tensor]:
        count = len(table) - len(self._free)
        given = replace(
            table, columns=table.columns[:count], names=table.names and table.names[:count]
        )
        cells = [stand_ins.cell_at(table, own, is_param=True) for own in table.columns[count:]]

        def run(data: Any) -> Any:
            params = {
                name: Scalar(_as_param(cell)) for name, cell in zip(self._free, cells, strict=True)
            }
            data = data if given.names else self._arrays(given)
            return calling.predict(loaded, data, (self._defaults | params) or None)

        def finish(value: Any) -> Answers:
            columns = zip(given.names or (), given.columns, strict=False)
            echoes = {stand_ins.cell_at(table, own).expr: name for name, own in columns}
            echoes = {expr: name for expr, name in echoes.items() if expr.dtype.kind in "OMi"}
            found = Answers({spec.name for spec in self.inputs}, echoes).describe(value)
            return found if found.outputs else Answers(found.taken, {}).describe(value)

        owner = [implementation := private.implementation(loaded), vars(implementation)]
        self._answers = stand_ins.follow_on(given, owner, run, finish, calling.call_model)
        if table.translation.blockers:
            return {}
        matrix = stand_ins.emitter_of(table.translation).matrix
        return {name: matrix(list(exprs.flat)) for name, exprs in self._answers.outputs.items()}

    def _arrays(self, table: Table) -> Any:
        """For a signature of tensors: an array, or a dict of them if they have names."""
        cells = iter(stand_ins.cell_at(table, column) for column in table.columns)
        arrays = {
            s.name: array_of(
                [next(cells) for _ in np.ndindex(s.shape[1:])], (1, *s.shape[1:]), 0, Rows()
            )
            for s in self._given
        }
        return arrays if self._has_named_tensors else next(iter(arrays.values()))

    @functools.cached_property
    def _has_named_tensors(self) -> bool:
        schema = self.logged.get_input_schema()
        return len(self._given) > 1 or bool(schema and schema.has_input_names())

    def prepare(self, data: Data) -> Data:
        if not self._free:
            return data
        defaults = {spec.name: self._defaults[name] for name, spec in self._free.items()}
        if self._given[0].columns:
            if isinstance(data, np.ndarray):
                data = pd.DataFrame(data, columns=[spec.name for spec in self._given])
            return pd.DataFrame(data).assign(**defaults)
        arrays = (
            dict(data) if isinstance(data, Mapping) else {self._given[0].name: np.asarray(data)}
        )
        return arrays | {n: np.full((count_rows(arrays), 1), own) for n, own in defaults.items()}

    def hints(self) -> generate.Hints:
        """Rows share a few values of each param, since each value takes a call of its own."""
        found, guesses = super().hints(), self._draft.translation.guesses
        choices = dict(found.feature_choices)
        for name, spec in self._free.items():
            own = self._defaults[name]
            others = [*_near(own), *guesses.get((spec.name, 0), ())[:4]]
            choices[spec.name, 0] = [own, own, *others]
        return replace(found, feature_choices=choices)

    def predict(self, inputs: Tensors) -> Tensors:
        params = [inputs[spec.name].ravel() for spec in self._free.values()]
        return self._in_groups(private.without_traces(self._ask), inputs, params)

    def _ask(self, inputs: Tensors) -> Tensors:
        spelled = self._draft.translation.blanks
        arrays = {
            n: blanks.unspelled(a, spelled.get(n)) if a.dtype.kind == "U" else a
            for n, a in inputs.items()
        }
        params = {name: arrays[spec.name].ravel().tolist()[0] for name, spec in self._free.items()}
        if any(
            s.dtype == "string" and not isinstance(params[n], str) for n, s in self._free.items()
        ):
            raise ValueError(_NO_PARAM)
        ask = functools.partial(self._outputs, self._defaults | params or None, count_rows(inputs))
        if not self._given[0].columns:
            tensors = {spec.name: arrays[spec.name] for spec in self._given}
            return ask(tensors if self._has_named_tensors else tensors[self._given[0].name])
        frame = pd.DataFrame(
            {s.columns[0]: as_column(arrays[s.name], s) for s in self._given if s.columns}
        )
        if list(frame) == [str(place) for place in range(frame.shape[1])]:
            frame = frame.set_axis(range(frame.shape[1]), axis=1)
        return ask(frame)

    def _outputs(self, params: Any, rows: int, data: Any) -> Tensors:
        if self._item is not None and isinstance(data, pd.DataFrame):
            data = hints.as_list(self._item, data)
        if any(spec.nullable for spec in self._given):  # MLflow's own check of types raises for NA
            own = private.implementation(self._loaded)
            result = own.predict(data, params=params) if params else own.predict(data)
        else:
            result = self._loaded.predict(data, params=params)
        return self._answers.tensors(result, rows)

    def calling(self) -> Calling:
        params = {n: {"input": s.name, "default": self._defaults[n]} for n, s in self._free.items()}
        settings = {
            "params": params,
            "answers": self._answers.forms,
            "choice": self._answers.choice,
        }
        return Calling(
            adapter="answers:CustomAdapter",
            settings=settings,
            most_rows=self._most_rows,
            index=self._index,
        )


def _as_param(cell: Any) -> Any:
    """It has Python's own type."""
    if cell.expr.dtype == object:
        fail(objects.missing(cell.expr), ValueError(_NO_PARAM))
    texts = (leaf for leaf in objects.leaves(cell.expr) if leaf.op == "input")
    return objects.by_python(next(texts))


def _near(default: Any) -> list[Any]:
    if isinstance(default, bool | str):
        return [not default] if isinstance(default, bool) else []
    return [default + 1] if isinstance(default, int) else [default * 0.6, default * 1.3 or 0.4]
