"""Writes a detector's graph with its post-processing, and the answers that it must give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.timing import rough_latency_ms
from mlflow_export.errors import UsageError
from mlflow_export.graphs.onnx.add_detection import embed_detection
from mlflow_export.graphs.onnx.add_normalization import embed_preprocess
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import with_opset
from mlflow_export.jobs.record import Graph, GraphRequest, Recording, SourceJob
from mlflow_export.normalization.detection import count_boxes, output_specs
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.routes import source_route
from mlflow_export.samples.cases import USER_ORIGIN, Case, join_cases, row_shapes, write_cases
from mlflow_export.samples.edges import Edges, write_edges
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.detector import Detector
from mlflow_export.system.versions import installed_versions
from mlflow_export.workers.record.built_in_normalization import schema
from mlflow_export.workers.record.detection import images
from mlflow_export.workers.record.detection.answers import Answers, in_calls
from mlflow_export.workers.record.detection.plan import plan_export
from mlflow_export.workers.record.given_rows import load_example

_DRAWN_PIXELS = 1 << 21
_GOLDEN_ROWS = 8
_PLAIN = (("zeros", 0), ("constant", 255))


def write_detector(
    adapter: Adapter, detector: Detector, job: SourceJob, request: GraphRequest
) -> Graph:
    if job.needs_truth and job.truth is not None:
        raise UsageError("check.truth names classes, and a detector gives boxes. Leave it out.")
    (folder := request.folder(job.output)).mkdir()
    own = plan_export(adapter, detector, job, request)
    plan, selection, spec = own.preprocess, own.selection, own.spec
    answers, warnings = Answers(detector, selection, plan, spec), list(own.warnings)
    rows, edges = _record(answers, adapter, job, warnings)
    write_cases(folder / "cases", in_calls(rows))
    write_edges(folder / "cases", edges)
    write_cases(folder / "golden", _golden(rows, job.golden_from_samples))
    model = _network(detector, plan.spec, job.output)
    batch = DYNAMIC if (shape := model.graph.inputs[0].shape) and shape.is_dynamic(0) else 1
    spec = spec.model_copy(update={"shape": (batch, *spec.shape[1:])})
    outputs = output_specs(batch, selection.most)
    model = embed_preprocess(model, plan, spec) if "preprocess" in request.embed else model
    model = embed_detection(model, selection, own.shape, plan, outputs)
    model = with_opset(model, request.opset) if request.opset else model
    save_working(model, path := folder / "graph.onnx")
    recording = Recording(
        inputs=(spec,),
        outputs=outputs,
        calling=Calling(returns="dict", adapter="detections:DetectionAdapter"),
        cases=folder / "cases",
        golden=folder / "golden",
        metadata=own.metadata,
        mlmodel={"signature": _signature(adapter, spec)},
        latency_ms=rough_latency_ms(answers.run, rows),
        warnings=tuple(dict.fromkeys((*warnings, *_unproven(rows, selection.score)))),
    )
    converters = installed_versions(source_route(job.flavor).packages)
    return Graph(path=path, recording=recording, converters=converters)


def _signature(adapter: Adapter, spec: TensorSpec) -> dict[str, Any]:
    """The pyfunc trims the boxes, so their number is open."""
    declared = adapter.logged.get_input_schema()
    return {
        "inputs": schema([spec], named=bool(declared and declared.has_input_names())),
        "outputs": schema(output_specs(DYNAMIC, DYNAMIC), named=True),
        "params": None,
    }


def _network(detector: Detector, spec: TensorSpec, output: Path) -> ir.Model:
    """It is converted once for all the targets that have one size."""
    (folder := output / "detector-{}x{}".format(*spec.shape[2:])).mkdir(exist_ok=True)
    if not (path := folder / "network.onnx").exists():
        save_working(detector.to_onnx(spec, folder), path)
    return ir.load(path)


def _record(
    answers: Answers, adapter: Adapter, job: SourceJob, warnings: list[str]
) -> tuple[list[Case], Edges]:
    """Ordinary images, each a case of its own, and plain ones."""
    plan, spec = answers.plan, answers.spec
    assert plan.size is not None
    size = (spec.shape[1], spec.shape[2]) if spec.dtype == "uint8" else plan.size
    others, size = (images.other_sizes(plan.size), plan.size) if DYNAMIC in size else ([], size)
    count = int(np.clip(_DRAWN_PIXELS // np.prod(plan.size), 4, 16))
    drawn = answers.ask("generated", images.drawn_images([size] * count, plan.channels))
    answer_bytes = sum(array.nbytes for array in drawn[0].basis.values())
    given = images.sample_images(job.samples, plan, answer_bytes, warnings) if job.samples else []
    example = images.as_images(load_example(adapter), plan) or []
    rows = [
        *answers.ask(USER_ORIGIN, given),
        *answers.ask("example", example[:_GOLDEN_ROWS]),
        *drawn,
        *answers.ask("rescaled", images.drawn_images(others, plan.channels)),
    ]
    answers.require_own(rows)
    stable = [case for case in rows if answers.is_stable(case)] or rows
    if lost := len(rows) - len(stable):
        warnings.append(
            f"{lost} of {len(rows)} images were left out of the check, because the source's own "
            "boxes for them change with the rounding of its proposals."
        )
    plain = [
        case
        for kind, value in _PLAIN
        if kind not in job.skip
        for case in answers.ask(kind, [np.full((1, *size, plan.channels), value, np.uint8)])
    ]
    kept = [case for case in plain if answers.is_stable(case)]
    gone = Counter(case.origin for case in plain) - Counter(case.origin for case in kept)
    return stable, Edges(kept, gone, skipped=job.skip)


def _golden(rows: Sequence[Case], from_samples: bool) -> list[Case]:
    """Images of one size. Those with boxes come first, and of them the real ones."""
    real = (USER_ORIGIN, "example")
    public = sorted(
        (case for case in rows if from_samples or case.origin != USER_ORIGIN),
        key=lambda c: (not c.outputs["count"][0], c.origin not in real, -c.outputs["scores"].max()),
    )
    alike = [case for case in public if row_shapes(case) == row_shapes(public[0])]
    return [join_cases(alike[:_GOLDEN_ROWS])] if alike else []


def _unproven(rows: Sequence[Case], score: float) -> list[str]:
    samples = [case.outputs for case in rows if case.origin == USER_ORIGIN]
    advice = (
        f"Pass images with objects in them with --samples, or lower detection.score ({score:g})."
    )
    if not count_boxes([case.outputs for case in rows]):
        return [
            f"No image had a detection, so the check compared no box and proves little. {advice}"
        ]
    if samples and not count_boxes(samples):
        return [f"No image among the samples had a detection; only synthetic ones did. {advice}"]
    return []
