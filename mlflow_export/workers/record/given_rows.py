"""Finds a model's inputs, and the real rows that there are for it: samples and the example."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from mlflow.utils.proto_json_utils import MlflowFailedTypeConversion

from mlflow_export.errors import UsageError, summarize
from mlflow_export.jobs.record import SourceJob
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples import first_line
from mlflow_export.samples.cells import SampleError
from mlflow_export.samples.columns import lacking, match_names, positions_as_names, wanted_columns
from mlflow_export.samples.fit import fit, select
from mlflow_export.samples.read import read_samples
from mlflow_export.samples.specs import (
    UNNAMED_INPUT,
    Data,
    specs_from_data,
    specs_from_schema,
    with_missing_values,
    with_stored_dates,
)
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.sources.contract import Adapter
from mlflow_export.workers.record import image_rows


@dataclass(frozen=True)
class GivenRows:
    samples: Tensors | None
    example: Tensors | None
    truth: TruthColumn | None = None


def bind_inputs(
    adapter: Adapter, job: SourceJob, metadata: Mapping[str, Any], every_row: bool = False
) -> GivenRows:
    """Set `adapter.inputs` from the signature, the model, the example or the samples, in turn."""
    example = load_example(adapter)
    schema = adapter.logged.get_input_schema()
    specs = (
        specs_from_schema(schema, adapter.ignores, adapter.takes_frames)
        if schema
        else adapter.declared_inputs()
    )
    if specs is None and example is not None:
        dated = with_stored_dates(example) if adapter.takes_frames else example
        if dated is not example and adapter.remembered_inputs() is None:  # else it knows strings
            example = dated
        specs = specs_from_data(example, adapter.ignores, adapter.takes_frames)
    if specs is None and job.exported_inputs:
        specs = _remembered_if_exported(adapter, job.exported_inputs)
    folder = job.samples if job.samples is not None and job.samples.is_dir() else None
    samples = None
    truth = None if job.truth is None else TruthColumn(job.truth, job.needs_truth)
    if job.samples is not None and not folder:
        wanted = specs and adapter.sample_inputs(specs, job.samples)
        samples = read_samples(job.samples, wanted, adapter.warnings, every_row, truth)
    if isinstance(samples, pd.DataFrame) and not wanted_columns(specs or ()):
        trained = adapter.trained_columns() or ()
        samples = first_line.named_for_model(samples, adapter.reads_by_name, trained)
        samples = _as_trained(samples, adapter, has_specs=specs is not None)
    if specs is None and folder:
        specs = image_rows.inputs_from_metadata(metadata)
    if specs is None and samples is not None:
        specs = specs_from_data(samples, adapter.ignores, adapter.takes_frames)
        specs = _typed_as_exported(specs, job.exported_inputs)
    elif specs is not None and samples is not None and adapter.takes_frames:
        specs = with_missing_values(specs, samples)
    if specs is None and (specs := adapter.remembered_inputs()) is not None:
        adapter.warnings.append(
            "The model has no signature or input example, so its inputs are those that it was "
            "fitted on, with numbers as float64. It was checked on synthetic rows alone; add real "
            "ones with --samples FILE."
        )
    if specs is None:
        raise UsageError(
            "The model has no signature and no input example, so the shapes and types of its "
            "inputs are unknown.\nPass a few rows with --samples FILE (.npy, .npz, .csv, .json or "
            ".parquet), or log the model with signature= or input_example=."
        )
    adapter.inputs = adapter.bind(specs)
    fitted_samples = fitted_example = None
    if folder:
        fitted_samples = image_rows.from_folder(folder, adapter, metadata, truth)
    elif samples is not None:
        choices = adapter.hints().choices if adapter.tabular else None
        prepared = image_rows.from_pixels(samples, adapter, metadata) or adapter.prepare(samples)
        fitted_samples = fit(prepared, adapter.inputs, "the samples", choices)
    if example is not None:
        try:
            fitted_example = fit(adapter.prepare(example), adapter.inputs, "the input example")
        except UsageError as error:
            adapter.warnings.append(f"{error} It was left out of the check.")
    return GivenRows(fitted_samples, fitted_example, truth)


def _remembered_if_exported(
    adapter: Adapter, exported: Sequence[TensorSpec]
) -> tuple[TensorSpec, ...] | None:
    """An export that was made without rows has the model's names, which samples may not have."""
    remembered = adapter.remembered_inputs()
    own, theirs = (
        {(spec.columns, spec.dtype, spec.nullable, spec.shape[1:]) for spec in specs}
        for specs in (remembered or (), exported)
    )
    return remembered if theirs <= own else None


def _typed_as_exported(
    specs: Sequence[TensorSpec], exported: Sequence[TensorSpec]
) -> tuple[TensorSpec, ...]:
    """A CSV file does not show that a column holds dates, or is nullable."""
    if len(specs) == len(exported) == 1 and specs[0].columns == ("0",) and exported[0].columns:
        # The export may be named after the first line of its samples, which these lack.
        named = {"name": exported[0].name, "columns": exported[0].columns[:1]}
        specs = [specs[0].model_copy(update=named)]
    types = {
        spec.columns: spec.model_dump(include={"dtype", "unit", "nullable"})
        for spec in exported
        if spec.unit or spec.nullable
    }
    return tuple(spec.model_copy(update=types.get(spec.columns)) for spec in specs)


def _as_trained(samples: pd.DataFrame, adapter: Adapter, has_specs: bool) -> pd.DataFrame:
    """Where the signature names no columns, go by those that the model remembers."""
    given, trained = [str(name) for name in samples.columns], list(adapter.trained_columns() or ())
    try:
        if (named := _by_name(samples, trained, adapter, required=not has_specs)) is not None:
            return named
        if trained and not has_specs and len(given) > len(trained):
            row = TensorSpec(name=UNNAMED_INPUT, dtype="float64", shape=(DYNAMIC, len(trained)))
            samples = select(samples, [row])
    except SampleError as error:
        raise UsageError(f"Cannot use the samples: {error}") from None
    if (has_specs or trained) and samples.shape[1] > 1 and given != positions_as_names(len(given)):
        adapter.warnings.append(
            "The model does not know the samples' column names, so it got them in their own order."
        )
    return samples


def _by_name(
    samples: pd.DataFrame, trained: list[str], adapter: Adapter, required: bool
) -> pd.DataFrame | None:
    """The `trained` columns, if the samples have them. With only some, `required` is an error."""
    given = [str(name) for name in samples.columns]
    found = match_names(given, trained)
    if not found or trained == positions_as_names(len(trained)):
        return None
    if absent := [name for name in trained if name not in found and not adapter.ignores(name)]:
        if required:
            raise lacking("columns", absent, given)
        return None
    names = list(found)
    if adapter.spaces_as_underscores:
        names = [given[p] if given[p].replace(" ", "_") == n else n for n, p in found.items()]
    return samples.iloc[:, list(found.values())].set_axis(names, axis=1)


def _stored_example(adapter: Adapter) -> Any:
    """MLflow cannot cast a missing integer, or dates of mixed precision, to their own signature."""
    try:
        return adapter.logged.load_input_example(str(adapter.folder))
    except MlflowFailedTypeConversion:
        unsigned = copy.copy(adapter.logged)
        unsigned.signature = None
        return unsigned.load_input_example(str(adapter.folder))


def load_example(adapter: Adapter) -> Data | None:
    try:
        example = _stored_example(adapter)
    except Exception as error:
        adapter.warnings.append(f"The input example cannot be read ({summarize(error, 200)}).")
        return None
    if example is None:
        return adapter.declared_example()
    if isinstance(example, pd.DataFrame):
        return example
    if isinstance(example, Mapping):
        return {name: np.asarray(values) for name, values in example.items()}
    if isinstance(example, list) and example and isinstance(example[0], Mapping):
        return pd.DataFrame(example)
    return example.toarray() if hasattr(example, "toarray") else np.atleast_1d(example)
