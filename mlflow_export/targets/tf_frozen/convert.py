"""Simplifies the source's frozen graph, writes it, and measures it beside the source."""

from __future__ import annotations

import time

import tensorflow as tf

from mlflow_export.graphs.tensorflow import footprint
from mlflow_export.graphs.tensorflow.footprint import Footprint
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.runtime.tf_frozen_runner import TfFrozenRunner
from mlflow_export.samples.cases import read_npz
from mlflow_export.targets.tf_frozen.batch_norm import fold_batch_norms

# None of these makes an operator that only some builds or devices have, as `remap` would.
_PASSES = ("debug_stripper", "function", "constfold", "loop", "dependency", "pruning") * 2


def convert(job: ConvertJob) -> Converted:
    assert job.saved_model is not None
    frozen = simplify(FrozenGraph.load(job.saved_model))
    frozen.save(job.folder / "saved_model", job.inputs, job.outputs)
    before = Footprint.model_validate_json((job.saved_model / footprint.SOURCE_FIGURES).read_text())
    after = _measure(job, frozen)
    figures = {"before": before.model_dump(), "after": after.model_dump()}
    return Converted(
        inputs=job.inputs,
        outputs=job.outputs,
        details=figures,
        metrics={f"{name}_{when}": v for when in figures for name, v in figures[when].items()},
        notes=(
            f"nodes {before.nodes:,} -> {after.nodes:,}, "
            f"size {before.size_bytes / 1000:,.0f} -> {after.size_bytes / 1000:,.0f} kB, "
            f"load time {before.load_ms:,.0f} -> {after.load_ms:,.0f} ms, "
            f"latency {before.latency_ms:,.2f} -> {after.latency_ms:,.2f} ms",
        ),
    )


def simplify(frozen: FrozenGraph) -> FrozenGraph:
    return fold_batch_norms(frozen.optimized(_PASSES)).pruned()


def _measure(job: ConvertJob, frozen: FrozenGraph) -> Footprint:
    assert job.saved_model is not None
    rows = {n: tf.constant(a) for n, a in read_npz(job.saved_model / footprint.TIMED_ROWS).items()}
    start = time.perf_counter()
    model = TfFrozenRunner(job.folder, {"inputs": (), "outputs": ()}).model
    return Footprint(
        load_ms=1000 * (time.perf_counter() - start),
        nodes=sum(1 for _ in frozen.nodes()),
        size_bytes=footprint.size_of(job.folder / "saved_model"),
        latency_ms=footprint.median_ms(lambda: model.signatures["serving_default"](**rows)),
    )
