"""What passes between the estimators of a pipeline while it is written as a graph."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from packaging.version import Version

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.builder import STRING, Builder, Tensor, concat
from mlflow_export.records.causes import lacking
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.generate import Cell
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules import finite

_METHODS = {"predict", "predict_proba", "decision_function", "transform"}
LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost", "imblearn")


@dataclass(frozen=True)
class Column:
    matrix: Tensor
    index: int
    origin: Cell | None = None
    """The graph input whose values it still holds, apart from missing ones."""
    traced: Any = None
    """Its `tracing` cell, where followed code has made it."""
    made_from: tuple[Cell, ...] = ()
    """The graph inputs that such code has made it of."""

    def tensor(self) -> Tensor:
        """Of shape (rows, 1)."""
        return _joined([self])


@dataclass(frozen=True)
class Table:
    """A DataFrame, an array or a sparse matrix, as columns of the graph's values."""

    translation: Translation
    columns: tuple[Column, ...]
    names: tuple[str, ...] | None = None
    sparse: bool = False
    is_vector: bool = False
    """A Series, or an array of one axis."""
    is_renumbered: bool = False
    """Followed code has given it an index that counts from 0."""
    is_lost: bool = False
    """It stands for the result of code that is refused."""

    def __len__(self) -> int:
        return len(self.columns)

    def select(self, indices: Any) -> Table:
        names = self.names and tuple(self.names[index] for index in indices)
        return replace(self, columns=tuple(self.columns[index] for index in indices), names=names)

    def floats(self) -> Tensor:
        """The matrix that scikit-learn would compute with: float32, or else float64."""
        self.refuse_dates()
        for column in self.columns:
            if column.matrix.dtype == STRING:
                name = f"'{column.origin[0]}'" if column.origin else "A column"
                raise UnsupportedError(
                    f"{name} holds strings, and {self.translation.builder.scope} takes numbers.\n"
                    "Encode it in the pipeline, or log the model with a numeric type for it."
                )
        dtype = np.result_type(*{column.matrix.dtype for column in self.columns})
        return self.matrix(np.float32 if dtype == np.float32 else np.float64)

    def refuse_dates(self) -> None:
        for column in self.columns:
            name = column.origin[0] if column.origin else "A column"
            if name in self.translation.dates or (
                column.traced and column.traced.dtype.kind in "mM"
            ):
                raise UnsupportedError(
                    f"'{name}' has the type datetime, and {self.translation.builder.scope} takes "
                    "no dates.\nCompute numbers from it in an earlier step, or drop it."
                )

    def matrix(self, dtype: Any) -> Tensor:
        return _joined(self.columns, dtype)

    def of(self, matrix: Tensor, width: int | None = None, sparse: bool = False) -> Table:
        """A step's result, as wide as this table unless `width` is given."""
        width = len(self) if width is None else width
        self.translation.note_width(width)
        return Table(self.translation, columns_of(matrix, width), sparse=sparse)

    def beside(self, parts: Sequence[Table], sparse: bool = False) -> Table:
        """A step's result, joined from `parts`."""
        columns = tuple(column for part in parts for column in part.columns)
        return Table(self.translation, columns, sparse=sparse)

    def transform(self, estimator: Any, by_library: bool = False) -> Table:
        if estimator is None or estimator == "passthrough":
            return self
        result: Table = self.translation.apply(estimator, self, True, by_library)
        if result.names is None and private.output_container(estimator) != "default":
            return replace(result, names=tuple(estimator.get_feature_names_out()))
        return result

    def answer(self, estimator: Any) -> Answer:
        answer: Answer = self.translation.apply(estimator, self, transforms=False)
        return answer

    def labels(self, classes: Any, indices: Tensor) -> Tensor:
        classes = np.asarray(classes)
        if classes.dtype.kind == "O" and not isinstance(classes[0], str):
            classes = np.array(classes.tolist())
        return indices.look_up(classes, np.int64 if classes.dtype.kind in "biu" else None)


def columns_of(matrix: Tensor, width: int) -> tuple[Column, ...]:
    matrix.value.shape = ir.Shape([None, width])
    return tuple(Column(matrix, index) for index in range(width))


def _joined(columns: Sequence[Column], dtype: Any = None) -> Tensor:
    parts = []
    for matrix, run in itertools.groupby(columns, lambda column: column.matrix):
        indices = [column.index for column in run]
        assert matrix.value.shape is not None
        whole = len(indices) == matrix.value.shape[1] and indices == list(range(len(indices)))
        part = (matrix if whole else matrix.take(indices)).cast(dtype or matrix.dtype)
        if part.value.shape is None:
            part.value.shape = ir.Shape([None, len(indices)])
        parts.append(part)
    joined = concat(parts)
    if len(parts) > 1:
        joined.value.shape = ir.Shape([None, len(columns)])
    return joined


@dataclass(frozen=True)
class Answer:
    """An estimator's methods as matrices, or vectors where they have one value a row."""

    prediction: Tensor
    probabilities: Tensor | None = None
    scores: Tensor | None = None
    """`decision_function`."""
    per_output: tuple[Tensor, ...] = ()
    """`predict_proba`, where it returns a list."""
    log_probabilities: Tensor | None = None
    """`predict_log_proba`, where it stays finite for a probability that rounds to zero."""


def most_probable(
    table: Table, classes: Any, probabilities: Tensor, scores: Tensor | None = None
) -> Answer:
    return Answer(table.labels(classes, probabilities.argmax()), probabilities, scores)


def by_likelihood(
    table: Table, classes: Any, joint: Tensor, scores: Tensor | None = None
) -> Answer:
    """From the logarithm of each class's joint likelihood."""
    label = table.labels(classes, joint.argmax())
    return Answer(label, joint.softmax(), scores, log_probabilities=joint.log_softmax())


def inliers(scores: Tensor) -> Answer:
    """An outlier detector's answer: -1 where its score is negative, and else 1."""
    return Answer((scores < 0).cast(np.int64).reshape(-1).look_up([1, -1]), scores=scores)


def two_columns(positive: Tensor) -> Tensor:
    positive = positive.reshape(-1, 1)
    return concat([1 - positive, positive])


def both_sigmoids(score: Tensor) -> Tensor:
    """Two classes' probabilities. In float32, one minus the larger has no digits of the smaller."""
    return (score.reshape(-1, 1) * [-1, 1]).sigmoid()


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    return concat([tensor.reshape(-1, 1) for tensor in tensors])


def weighted_mean(tensors: Sequence[Tensor], weights: Any = None) -> Tensor:
    weights = np.ones(len(tensors)) if weights is None else np.asarray(weights, float)
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    terms = [
        t.cast(dtype) if w == 1 else t.cast(dtype) * w
        for t, w in zip(tensors, weights, strict=True)
    ]
    return sum(terms[1:], terms[0]) / weights.sum()


Rule = Callable[[Any, Table], Any]


@dataclass(frozen=True)
class Function:
    """One direction of a `FunctionTransformer`."""

    step: Any
    function: Any
    arguments: Mapping[str, Any] | None


@dataclass(frozen=True)
class Rules:
    """Rules by the name of a class, which also serve its subclasses."""

    by_class: Mapping[str, Rule]
    otherwise: Rule
    custom: Rule
    """For an estimator that is Python code."""

    def find(self, estimator: Any, by_library: bool = False) -> Rule:
        """`by_library` asks for what a user's subclass inherits."""
        if is_custom(estimator) and not by_library:
            return self.custom
        kinds = (kind for kind in type(estimator).__mro__ if _is_of_library(kind))
        names = (kind.__name__ for kind in kinds if kind.__name__ in self.by_class)
        return self.by_class.get(next(names, ""), self.otherwise)


def _is_of_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIBRARIES


def library_class(estimator: Any) -> Any:
    """Its class, or the nearest that it inherits from scikit-learn or a booster; or None."""
    return next(filter(_is_of_library, type(estimator).__mro__), None)


def is_custom(estimator: Any, methods: Iterable[str] = _METHODS) -> bool:
    kinds = (kind for kind in type(estimator).__mro__ if not _is_of_library(kind))
    return any(name in vars(kind) for kind in kinds for name in methods)


@dataclass(frozen=True)
class Categories:
    known: list[Any]
    closed: bool
    """Any other value is an error."""


@dataclass
class Translation:
    """The graph being written, and what the estimators showed about its inputs on the way."""

    builder: Builder
    transformers: Rules
    predictors: Rules
    params: Mapping[str, Any]
    """The keywords with which the model's pyfunc calls `predict`."""
    choices: dict[Cell, list[Any]] = field(default_factory=dict)
    guesses: dict[Cell, list[Any]] = field(default_factory=dict)
    """Some of a feature's categories, where the model does not list them."""
    typical: dict[Cell, tuple[float, float]] = field(default_factory=dict)
    """A feature's mean and spread in training."""
    missing: dict[Cell, Any] = field(default_factory=dict)
    """A number or a word that stands for a missing value."""
    blanks: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each string input in which a step looks for a blank: the spelling of each kind."""
    categorical: dict[Cell, Categories] = field(default_factory=dict)
    """The columns that the model takes with pandas' `category` type."""
    source: Table | None = None
    """The model's own input."""
    takes_texts: bool = False
    """That input is a list of texts, not a table of one column."""
    sparse_may_differ: bool = False
    """The model may answer a sparse matrix otherwise than the same values in an array."""
    warnings: list[str] = field(default_factory=list)
    widest: int = 1
    """The most values that one tensor of the graph has for a row."""
    dates: frozenset[str] = frozenset()
    """The inputs whose integers are dates."""
    watch: Rule | None = None
    """Is shown each estimator with its input, before its rule is."""
    inputs: Mapping[str, TensorSpec] = field(default_factory=dict)
    is_traced: bool = False
    """Users' code has been followed, so that any value may reach the estimators."""
    is_guarded: bool = False
    """The estimator that is being written already has its guard against NaN and infinity."""
    index: set[str] = field(default_factory=set)
    """What followed code needs the index of the caller's frame to be like."""
    blockers: set[Any] = field(default_factory=set)
    """What followed code is refused for. They are collected over all steps."""
    refused: dict[str, UnsupportedError] = field(default_factory=dict)
    """What other steps are refused for, by message."""
    is_guessing: bool = False
    """The width of a refused step's result is unknown, so code after it may fail for no fault."""

    def apply(
        self, estimator: Any, table: Table, transforms: bool, by_library: bool = False
    ) -> Any:
        if self.watch is not None:
            self.watch(estimator, table)
        rules = self.transformers if transforms else self.predictors
        rule, was_guarded = rules.find(estimator, by_library), self.is_guarded
        with self.builder.named(type(estimator).__name__):
            if self.is_traced and not was_guarded and rule is not rules.custom:
                method = "transform" if transforms else "predict"
                self.is_guarded = finite.guard(library_class(estimator), estimator, table, method)
            try:
                return rule(estimator, table)
            except Exception as error:
                from mlflow_export.sources.tabular.rules.refusals import go_past

                return go_past(error, rule, estimator, table, transforms)
            finally:
                self.is_guarded = was_guarded

    def note_width(self, values: int) -> None:
        self.widest = max(self.widest, values)

    def note_choices(self, column: Column, values: Any) -> None:
        known = [value for value in values if value is not None and value == value]
        if column.origin is not None:
            self.choices.setdefault(column.origin, []).extend(known)
        for origin in column.made_from:
            self.guesses.setdefault(origin, []).extend(known)

    def note_typical(self, table: Table, means: Any, spreads: Any) -> None:
        for column, mean, spread in zip(table.columns, means, spreads, strict=True):
            if column.origin is not None and np.isfinite(mean + spread):
                self.typical.setdefault(column.origin, (float(mean), float(spread)))


def is_before(package: str, release: str) -> bool:
    """An old model is converted in its own environment, whose releases may compute otherwise."""
    return Version(sys.modules[package].__version__) < Version(release)


def refuse(estimator: Any, setting: str, advice: str = "") -> UnsupportedError:
    what = f"{type(estimator).__name__} with {setting} has no form in ONNX operators"
    return lacking("estimator", [what], advice or "Train the model without it.")
