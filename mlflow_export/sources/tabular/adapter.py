"""Models of MLflow's `sklearn` flavor."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime import blanks
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples import generate
from mlflow_export.samples.columns import positions_as_names
from mlflow_export.samples.frames import answer_under_signature, as_column, as_series
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.drafted import DraftedAdapter
from mlflow_export.sources.tabular.remembered import remembered_inputs
from mlflow_export.sources.tabular.rules.graph import Draft, translate
from mlflow_export.sources.tabular.rules.table import Categories

_OUTPUTS = ("label", "probabilities", "log_probabilities", "scores", "output")


class SklearnAdapter(DraftedAdapter):
    fixes_params = False  # MLflow's pyfunc ignores them

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._model = self._load()
        self._method = logged.flavors.get("python_function", {}).get("predict_fn", "predict")
        self._returned: tuple[str, ...] = ()
        self._frame_columns: tuple[str, ...] | None = None
        known = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")
        if self._method not in known:
            raise UnsupportedError(
                f"The model's pyfunc calls {self._method}, which has no graph.\n"
                "Log it with pyfunc_predict_fn set to predict, predict_proba or predict_log_proba."
            )
        if not hasattr(self._model, "predict") and not hasattr(self._model, "transform"):
            raise UnsupportedError(
                f"{type(self._model).__name__} has neither predict nor transform, so it has no "
                "answer for new rows.\nExport a model that has one."
            )

    def _load(self) -> Any:
        import mlflow.sklearn

        return mlflow.sklearn.load_model(str(self.folder))

    def _call(self, method: str, data: Any) -> Any:
        return getattr(self._model, method)(data.copy())  # users' code may change its input

    def trained_columns(self) -> Sequence[str] | None:
        model = self._model
        names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
        names = getattr(model, "feature_names_", names)  # CatBoost's
        names = model.feature_name() if hasattr(model, "feature_name") else names
        if names is not None and names[0] != "Column_0":  # LightGBM's name for none
            return [str(name) for name in names]
        count = getattr(model, "n_features_in_", None) if names is None else len(names)
        return positions_as_names(count) if count else None

    def remembered_inputs(self) -> tuple[TensorSpec, ...] | None:
        columns = self.trained_columns()
        if columns is None and hasattr(self._model, "num_features"):  # XGBoost's own Booster
            columns = positions_as_names(self._model.num_features())
        return remembered_inputs(self._model, columns, self.ignores, self.built_in_params())

    def ignores(self, column: str) -> bool:
        first = self._model
        while hasattr(first, "steps") or hasattr(first, "best_estimator_"):
            first = first.steps[0][1] if hasattr(first, "steps") else first.best_estimator_
        names = list(getattr(first, "feature_names_in_", ()))
        if not hasattr(first, "transformers_") or not names:
            return False
        read = (name for name, step, _ in first.transformers_ if step != "drop")
        return all(
            names[i] != column for n in read for i in private.columns_by_transformer(first)[n]
        )

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """Any number of rows will do, and a column may share its name with an output."""
        taken = {spec.name for spec in inputs}
        bound = []
        for spec in inputs:
            name, row = spec.name, spec.shape[1:]
            while name in _OUTPUTS or (name != spec.name and name in taken):
                name += "_input"
            if row == (DYNAMIC,) and (trained := self.trained_columns()):
                row = (len(trained),)
            if DYNAMIC in row or len(row) > 1 or (len(inputs) > 1 and row not in ((), (1,))):
                raise UsageError(
                    f"Input '{spec.name}' has the shape {spec.shape}, and the model takes a table."
                    "\nLog it with a signature of columns, or of one matrix."
                )
            columns = spec.columns or ((spec.name,) if len(inputs) > 1 else None)
            bound.append(
                spec.model_copy(update={"name": name, "shape": (DYNAMIC, *row), "columns": columns})
            )
        self.inputs = tuple(bound)
        return self._with_blanks()

    def _translate(self, opset: int) -> Draft:
        return translate(self._model, self.inputs, opset, self.built_in_params(), home=self.folder)

    def predict(self, inputs: Tensors) -> Tensors:
        is_traced = self._draft.translation.is_traced
        return self._in_groups(self._predict, inputs) if is_traced else self._predict(inputs)

    def _predict(self, inputs: Tensors) -> Tensors:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            data = self._as_given(inputs)
            if not any(spec.nullable for spec in self.inputs):
                return self._arrays(data)
            if not self.logged.get_input_schema():
                with contextlib.suppress(TypeError):  # its booleans may have been objects
                    return self._arrays(data)
            return answer_under_signature(data, self._arrays)

    def _arrays(self, data: Any) -> Tensors:
        return {name: _as_array(values) for name, values in self._answers(data).items()}

    def _answers(self, data: Any) -> dict[str, Any]:
        model = self._model
        if not hasattr(model, "predict"):
            table = self._call("transform", data)
            if isinstance(table, pd.DataFrame):
                self._frame_columns = tuple(map(str, table.columns))
            return {"output": table}
        prediction, results = self._call("predict", data), self._draft.results
        if self.built_in_params().get("output_margin"):
            return {"output": prediction}
        shares: dict[str, Any] = {}
        if hasattr(model, "predict_proba"):
            found = self._call("predict_proba", data)
            listed = isinstance(found, list)
            shares = (
                {f"probabilities_{i}": p for i, p in enumerate(found)}
                if listed
                else {"probabilities": found}
            )
        answers = {"label": prediction, **shares}
        if (
            "scores" in results
            and hasattr(model, "decision_function")
            and (not shares or self._method == "decision_function")
        ):
            answers["scores"] = self._call("decision_function", data)
        if (
            len(answers) == 1
            and self._classes() is None
            and _as_array(prediction).dtype.kind == "f"
        ):
            return {"output": prediction}
        chosen = {"predict": ("label",), "decision_function": ("scores",)}
        if self._method == "predict_log_proba" and "log_probabilities" in results:
            answers["log_probabilities"] = self._call(self._method, data)
            chosen[self._method] = ("log_probabilities",)
        self._returned = chosen.get(self._method, tuple(shares))
        return answers

    def _as_given(self, inputs: Tensors) -> Any:
        """What the model's pyfunc would pass it."""
        notes = self._draft.translation
        arrays = {}
        for spec in self.inputs:
            array = inputs[spec.name]
            if array.dtype.kind == "U":
                array = blanks.unspelled(array, notes.blanks.get(spec.name))
            arrays[spec.name] = array
        first = arrays[self.inputs[0].name]
        if notes.takes_texts:
            return first.ravel()
        if not self.inputs[0].columns:
            return first
        columns = {}
        for spec in self.inputs:
            assert spec.columns is not None
            values, known = arrays[spec.name].ravel(), notes.categorical.get((spec.name, 0))
            series = as_column(values, spec) if notes.is_traced else as_series(values, spec)
            columns[spec.columns[0]] = series if known is None else _as_category(series, known)
        frame = pd.DataFrame(columns)
        names = [str(name) for name in getattr(self._model, "feature_names_in_", ())]
        is_numbered = list(columns) == [str(index) for index in range(len(columns))]
        return frame.set_axis(range(len(columns)), axis=1) if is_numbered and not names else frame

    def calling(self) -> Calling:
        most_rows = self._most_rows
        if self._frame_columns is not None:
            return Calling(
                returns="frame",
                frame_columns=self._frame_columns,
                most_rows=most_rows,
                index=self._index,
            )
        return Calling(
            returns="list" if len(self._returned) > 1 else "tensor",
            returned=self._returned,
            object_strings=getattr(self._classes(), "dtype", np.dtype(object)).kind != "U",
            log=self._method == "predict_log_proba" and self._returned != ("log_probabilities",),
            most_rows=most_rows,
            sparse_gaps=self._sparse_gaps,
            index=self._index,
        )

    @functools.cached_property
    def _sparse_gaps(self) -> Literal["zero", "missing", "refused"]:
        """Found by trial, since any step in front of XGBoost may fill the gaps in, or not."""
        (spec, *others), rng = self.inputs, np.random.default_rng(0)
        is_matrix = not others and not spec.columns and spec.dtype != "string"
        if not is_matrix or not self._draft.translation.sparse_may_differ:
            return "zero"
        rows = generate.Generator(self.inputs, self.hints(), None, False, rng)
        count = min(256, 8 + (1 << 22) // math.prod(spec.shape[1:]))
        values = rows.draw(count, {spec.name: spec.shape[1:]})[spec.name]
        values = values * (rng.random(values.shape) < 0.5)

        def answer(data: Any) -> Any:
            with (
                contextlib.suppress(ValueError, TypeError),
                warnings.catch_warnings(action="ignore"),
            ):
                return _as_array([*self._answers(data).values()][-1])
            return None

        if (wanted := answer(sparse.csr_matrix(values))) is None:
            return "zero"
        if np.array_equal(answer(values), wanted):
            return "zero"
        fits = np.array_equal(answer(np.where(values == 0, np.nan, values)), wanted)
        return "missing" if fits and values.dtype.kind == "f" else "refused"

    def _classes(self) -> Any:
        classes = getattr(self._model, "classes_", None)
        return None if classes is None or not len(classes) else classes  # as CatBoost's regressors

    def labels(self) -> Sequence[str] | None:
        classes = self._classes()
        if classes is None or isinstance(classes, list) or np.ndim(classes) != 1:
            return None
        return [str(name) for name in classes.tolist()]


def _as_category(series: pd.Series, categories: Categories) -> pd.Series:
    """XGBoost raises for some unknown categories, and takes others for the next known one."""
    unknown = series.notna() & ~series.isin(categories.known)
    if categories.closed and unknown.any():
        raise ValueError(f"The category in row {unknown.argmax()} was not in the training data.")
    return series.astype("category").cat.set_categories(categories.known)


def _as_array(values: Any) -> np.ndarray:
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if array.dtype.kind == "O" and not any(isinstance(item, str) for item in array.flat):
        return np.array(array.tolist())
    return array
