"""Writes a detector's graph with its post-processing, and the answers that it must give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.timing import rough_latency_ms
from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.graphs.onnx.add_detection import count_taking_part, embed_detection
from mlflow_export.graphs.onnx.add_normalization import embed_preprocess
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import with_opset
from mlflow_export.jobs.record import Graph, GraphRequest, Recording, SourceJob
from mlflow_export.normalization.detection import count_boxes, output_specs
from mlflow_export.normalization.fitting import check_preprocess
from mlflow_export.normalization.preprocess import Preprocess, resolve
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.routes import source_route
from mlflow_export.samples.cases import USER_ORIGIN, Case, join_cases, row_shapes, write_cases
from mlflow_export.samples.edges import Edges, write_edges
from mlflow_export.samples.specs import UNNAMED_INPUT, specs_from_schema
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.detector import Detector, Size
from mlflow_export.system.versions import installed_versions
from mlflow_export.workers.record.asked_resizing import with_asked_resizing
from mlflow_export.workers.record.built_in_normalization import image_spec, schema, steps_applied
from mlflow_export.workers.record.detection import images
from mlflow_export.workers.record.detection.answers import Answers, in_calls
from mlflow_export.workers.record.given_rows import load_example
from mlflow_export.workers.record.metadata import find_metadata

_DRAWN_PIXELS = 1 << 21
_GOLDEN_ROWS = 8
_PLAIN = (("zeros", 0), ("constant", 255))


def write_detector(
    adapter: Adapter, detector: Detector, job: SourceJob, request: GraphRequest
) -> Graph:
    if job.needs_truth and job.truth is not None:
        raise UsageError("check.truth names classes, and a detector gives boxes. Leave it out.")
    (folder := request.folder(job.output)).mkdir()
    warnings = list(adapter.warnings)
    metadata, plan = _plan(adapter, detector, job, request)
    antialiases = metadata["preprocess"].get("library") == "transformers"
    if antialiases and request.resize == "fast" and "preprocess" in request.embed:
        # Without that, its boxes would not be the framework's.
        request = request.model_copy(update={"resize": "training"})
    plan, assumed = with_asked_resizing(plan, metadata, request)
    assert plan.size is not None
    warnings += [*check_preprocess(metadata, [plan.spec]), *assumed]
    selection = detector.bind(plan.size).model_copy(
        update=job.detection.model_dump(exclude_none=True)
    )
    blank = detector.candidates(np.zeros((1, *plan.spec.shape[1:]), np.float32))
    classes, places = blank.scores.shape
    _require_labels(metadata, classes + selection.first_label)
    most = min(selection.most, count_taking_part(selection, classes, places))
    selection = selection.model_copy(update={"most": most})
    resizes = "preprocess" in request.embed
    spec = image_spec(plan, request) if resizes else plan.spec
    answers = Answers(detector, selection, plan, spec)
    rows, edges = _record(answers, adapter, job, warnings)
    model = _network(detector, plan.spec, job.output)
    batch = DYNAMIC if (shape := model.graph.inputs[0].shape) and shape.is_dynamic(0) else 1
    spec, outputs = (
        spec.model_copy(update={"shape": (batch, *spec.shape[1:])}),
        output_specs(batch, most),
    )
    model = embed_preprocess(model, plan, spec) if resizes else model
    model = embed_detection(model, selection, (len(blank.boxes), classes, places), plan, outputs)
    save_working(
        with_opset(model, request.opset) if request.opset else model, folder / "graph.onnx"
    )
    write_cases(folder / "cases", in_calls(rows))
    write_edges(folder / "cases", edges)
    write_cases(folder / "golden", _golden(rows, job.golden_from_samples))
    trimmed = [
        own.model_copy(update={"shape": (batch, DYNAMIC, 4)[: len(own.shape)]}) for own in outputs
    ]
    signature = {
        "inputs": schema([spec], named=_is_named(adapter)),
        "outputs": schema(trimmed, named=True),
        "params": None,
    }
    recording = Recording(
        inputs=(spec,),
        outputs=outputs,
        calling=Calling(returns="dict", adapter="detections:DetectionAdapter"),
        cases=folder / "cases",
        golden=folder / "golden",
        metadata=metadata
        | {
            "detection": selection.model_dump(include={"score", "overlap", "most"}),
            "in_graph": [*(steps_applied(plan, spec) if resizes else ()), "postprocess"],
        },
        mlmodel={"signature": signature},
        latency_ms=rough_latency_ms(answers.run, rows),
        warnings=tuple(
            dict.fromkeys((*warnings, *detector.warnings, *_unproven(rows, selection.score)))
        ),
    )
    converters = installed_versions(source_route(job.flavor).packages)
    return Graph(path=folder / "graph.onnx", recording=recording, converters=converters)


def _plan(
    adapter: Adapter, detector: Detector, job: SourceJob, request: GraphRequest
) -> tuple[dict[str, Any], Preprocess]:
    """The network's size is the user's, or else what the framework would resize to."""
    metadata, (name, logged) = find_metadata(adapter, job), _logged_input(adapter, detector)
    given, origins = metadata.get("preprocess", {}), metadata["origins"]
    size = given.get("size")
    if size is None or origins["preprocess.size"].startswith("model"):
        shape = dict(request.fixed_shapes or ()).get(name, ())
        camera = (shape[1], shape[2]) if len(shape) == 4 else None
        keeps = logged and "preprocess" not in request.embed
        size, origins = (
            logged if keeps else detector.input_size(logged, camera),
            origins | {"preprocess.size": "model"},
        )
    metadata |= {"preprocess": given | {"size": list(size)}, "origins": origins}
    spec = TensorSpec(name=name, dtype="float32", shape=(DYNAMIC, detector.channels, *size))
    if (plan := resolve(metadata, [spec])) is None or plan.crop is not None:
        raise UnsupportedError(
            "A detector takes the whole image, with its channels first.\nTake `crop`, "
            "`keep_aspect` and `layout` out of `preprocess`; `pad` keeps an image's proportions."
        )
    return metadata, plan


def _network(detector: Detector, spec: TensorSpec, output: Path) -> ir.Model:
    """It is converted once for all the targets that have one size."""
    (folder := output / "detector-{}x{}".format(*spec.shape[2:])).mkdir(exist_ok=True)
    if not (path := folder / "network.onnx").exists():
        save_working(detector.to_onnx(spec, folder), path)
    return ir.load(path)


def _logged_input(adapter: Adapter, detector: Detector) -> tuple[str, Size | None]:
    declared = adapter.logged.get_input_schema()
    specs = specs_from_schema(declared) if declared else adapter.declared_inputs()
    name, shape = (specs[0].name, specs[0].shape) if specs else (UNNAMED_INPUT, ())
    if not shape or DYNAMIC in shape[1:]:
        shape = getattr(load_example(adapter), "shape", ())
    fits = len(shape) in (3, 4) and shape[-3] == detector.channels
    return name, (shape[-2], shape[-1]) if fits else None


def _is_named(adapter: Adapter) -> bool:
    declared = adapter.logged.get_input_schema()
    return bool(declared and declared.has_input_names())


def _require_labels(metadata: dict[str, Any], classes: int) -> None:
    count = len(metadata.get("labels", ())) or classes
    if count != classes and (origin := metadata["origins"]["labels"]) != "model":
        raise UsageError(
            f"Cannot use the normalization: 'labels' ({origin}) has {count} names, and the "
            f"detector has {classes} classes, counting any background.\n"
            "Give the right value with --labels FILE."
        )


def _record(
    answers: Answers, adapter: Adapter, job: SourceJob, warnings: list[str]
) -> tuple[list[Case], Edges]:
    """Ordinary images, each a case of its own, and plain ones."""
    plan, spec = answers.plan, answers.spec
    assert plan.size is not None
    size = (spec.shape[1], spec.shape[2]) if spec.dtype == "uint8" else plan.size
    others, size = (images.other_sizes(plan.size), plan.size) if DYNAMIC in size else ([], size)
    count = int(np.clip(_DRAWN_PIXELS // np.prod(plan.size), 4, 16))
    given = images.sample_images(job.samples, plan, warnings) if job.samples else []
    example = images.as_images(load_example(adapter), plan) or []
    rows = [
        *answers.ask(USER_ORIGIN, given),
        *answers.ask("example", example[:_GOLDEN_ROWS]),
        *answers.ask("generated", images.drawn_images([size] * count, plan.channels)),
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
