"""From a fitted model and its inputs to a whole graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import (
    LOWEST_OPSET,
    ML_DOMAIN,
    PRODUCER,
    STRING,
    Builder,
    Tensor,
    onnx_type,
)
from mlflow_export.graphs.onnx.interface import rename_interface
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.samples.dates import units_of
from mlflow_export.sources.tabular.rules import (
    blanks,
    catboost_models,
    compose,
    encoders,
    expansions,
    fallback,
    imputers,
    inverses,
    lightgbm_models,
    linear_and_kernel,
    meta,
    neighbors,
    preprocessing,
    refusals,
    text,
    trees,
    xgboost_models,
)
from mlflow_export.sources.tabular.rules.table import (
    Column,
    Rule,
    Rules,
    Table,
    Translation,
    columns_of,
)
from mlflow_export.system import dotted
from mlflow_export.tracing.blockers import UNWRITTEN, Refusal


def _followed(name: str) -> Rule:
    """The tracer is imported only for a model that needs it: old ones come with an old pandas."""
    return lambda model, table: dotted.load(f"{__package__}.custom:{name}")(model, table)


_TRANSFORMERS = Rules(
    {
        name: rule
        for module in (
            compose,
            encoders,
            expansions,
            imputers,
            preprocessing,
            linear_and_kernel,
            text,
        )
        for name, rule in module.TRANSFORMERS.items()
    },
    fallback.transform,
    _followed("transform"),
)
_BOOSTERS: dict[str, Rule] = {
    "Booster": lambda model, table: (
        xgboost_models if hasattr(model, "save_raw") else lightgbm_models
    ).answer(model, table),
    "CatBoost": catboost_models.answer,
    "LGBMModel": lightgbm_models.answer,
    "XGBModel": xgboost_models.answer,
}
_PREDICTORS = Rules(
    _BOOSTERS
    | {
        name: rule
        for module in (compose, inverses, meta, neighbors, linear_and_kernel, trees)
        for name, rule in module.PREDICTORS.items()
    },
    fallback.answer,
    _followed("answer"),
)
_IR_VERSIONS = {20: 9, 21: 10, 23: 11, 24: 12, 25: 13}  # by the first opset that needs each


@dataclass(frozen=True)
class Draft:
    """A model's graph, before its outputs are chosen."""

    model: ir.Model
    translation: Translation
    results: Mapping[str, Tensor]
    """By the name of the output that each would be."""

    def finish(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> ir.Model:
        for spec in outputs:
            if spec.name not in self.results:
                raise UnsupportedError(
                    f"The model's output '{spec.name}' has no form in ONNX operators.\n"
                    "Use one of the estimators that docs/tabular.md lists."
                )
            if DYNAMIC in spec.shape[1:]:
                raise UnsupportedError(
                    f"The width of the output of {self.model.graph.name} depends on the values in "
                    "the batch, which a graph's cannot.\nLeave that step out of the model."
                )
            result = self.results[spec.name]
            if spec.dtype != "string" and np.dtype(spec.dtype).kind in "biu":
                result = result.cast(np.int64)
            elif spec.dtype != "string" and (spec.dtype, result.dtype) != ("float64", np.float32):
                result = result.cast(spec.dtype)
            value = result.reshape(-1, *spec.shape[1:]).value
            value.shape = _shape(spec)
            self.model.graph.outputs.append(value)
        guards.attach(self.model)
        RemoveUnusedNodesPass()(self.model)
        notes = (node.outputs[0].meta for node in self.model.graph)
        if unwritten := [own[UNWRITTEN] for own in notes if UNWRITTEN in own]:
            raise Refusal(unwritten)
        used = {"", *(node.domain for node in self.model.graph.all_nodes())}
        for domain in set(self.model.opset_imports) - used:
            del self.model.opset_imports[domain]
        rename_interface(self.model, [s.name for s in inputs], [s.name for s in outputs])
        return self.model


def _shape(spec: TensorSpec) -> ir.Shape:
    return ir.Shape(["batch" if size == DYNAMIC else size for size in spec.shape])


def translate(
    model: Any,
    inputs: Sequence[TensorSpec],
    opset: int,
    params: Mapping[str, Any],
    watch: Rule | None = None,
    results: Rule | None = None,
    home: Path | None = None,
) -> Draft:
    """`results` gives the outputs of what is no estimator. `home` is the model's folder."""
    values = [
        ir.val(f"input_{index}", onnx_type(STRING if s.dtype == "string" else s.dtype), _shape(s))
        for index, s in enumerate(inputs)
    ]
    opsets = {"": max(opset, LOWEST_OPSET), ML_DOMAIN: 3}
    graph = ir.Graph(values, [], nodes=[], opset_imports=opsets, name=type(model).__name__)
    translation = Translation(builder := Builder(graph), _TRANSFORMERS, _PREDICTORS, params)
    translation.dates, translation.watch = frozenset(units_of(inputs)), watch
    columns: list[Column] = []
    for spec, value in zip(inputs, values, strict=True):
        width = math.prod(spec.shape[1:])
        matrix = (
            builder.wrap(value) if len(spec.shape) == 2 else builder.wrap(value).reshape(-1, width)
        )
        columns += [replace(c, origin=(spec.name, c.index)) for c in columns_of(matrix, width)]
        value.shape = _shape(spec)
    names = tuple(name for spec in inputs for name in spec.columns or ()) or None
    is_vector = names is None and len(inputs[0].shape) == 1
    translation.inputs = {spec.name: spec for spec in inputs}
    translation.source = table = Table(translation, tuple(columns), names, is_vector=is_vector)
    try:
        found = (results or _results)(model, table)
    except Exception:
        if not (translation.blockers or translation.refused):
            raise
    refusals.require_none(translation, home)
    if translation.is_traced:
        from mlflow_export.sources.tabular.rules.stand_ins import note_keys

        note_keys(translation)
    version = max((v for first, v in _IR_VERSIONS.items() if opset >= first), default=8)
    return Draft(ir.Model(graph, ir_version=version, producer_name=PRODUCER), translation, found)


def _results(model: Any, table: Table) -> dict[str, Tensor]:
    if not hasattr(model, "predict"):
        table = table.transform(model)
        is_text = all(column.matrix.dtype == STRING for column in table.columns)
        return {"output": blanks.as_output(table.matrix(STRING)) if is_text else table.floats()}
    answer = table.answer(model)
    results = {
        "label": answer.prediction,
        "output": answer.prediction,
        "probabilities": answer.probabilities,
        "log_probabilities": answer.log_probabilities,
        "scores": answer.scores,
        **{f"probabilities_{index}": part for index, part in enumerate(answer.per_output)},
    }
    return {name: tensor for name, tensor in results.items() if tensor is not None}
