"""What a detector's export takes, and by which rule it chooses its boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.graphs.onnx.add_detection import count_taking_part
from mlflow_export.jobs.record import GraphRequest, SourceJob
from mlflow_export.normalization.detection import Selection
from mlflow_export.normalization.fitting import check_preprocess
from mlflow_export.normalization.preprocess import Preprocess, resolve
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.samples.specs import UNNAMED_INPUT, specs_from_schema
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.detector import Detector, Size
from mlflow_export.workers.record.asked_resizing import with_asked_resizing
from mlflow_export.workers.record.built_in_normalization import image_spec, steps_applied
from mlflow_export.workers.record.given_rows import load_example
from mlflow_export.workers.record.metadata import find_metadata


@dataclass(frozen=True)
class Plan:
    preprocess: Preprocess
    selection: Selection
    shape: tuple[int, int, int]
    """The candidates' boxes for each place, classes and places."""
    spec: TensorSpec
    """The export's input."""
    metadata: dict[str, Any]
    warnings: tuple[str, ...]


def plan_export(
    adapter: Adapter, detector: Detector, job: SourceJob, request: GraphRequest
) -> Plan:
    """This also binds the detector."""
    metadata, plan = _preprocess(adapter, detector, job, request)
    if (resizes := "preprocess" in request.embed) and request.resize == "fast":
        # Even another rounding of the pixels changes which of two neighbouring boxes is kept.
        request = request.model_copy(update={"resize": "training"})
    plan, warnings = with_asked_resizing(plan, metadata, request)
    assert plan.size is not None
    warnings += check_preprocess(metadata, [plan.spec])
    chosen = job.detection.model_dump(exclude_none=True)
    selection = detector.bind(plan.size).model_copy(update=chosen)
    blank = detector.candidates(np.zeros((1, *plan.spec.shape[1:]), np.float32))
    classes, places = blank.scores.shape
    _require_labels(metadata, classes + selection.first_label)
    most = min(selection.most, count_taking_part(selection, classes, places))
    selection = selection.model_copy(update={"most": most})
    spec = image_spec(plan, request) if resizes else plan.spec
    if DYNAMIC in spec.shape[1:] or request.resize == "frames":
        warnings += _distortion(detector, plan)
    metadata |= {
        "detection": selection.model_dump(include={"score", "overlap", "most"}),
        "in_graph": [*(steps_applied(plan, spec) if resizes else ()), "postprocess"],
    }
    warnings += [*adapter.warnings, *detector.warnings]
    return Plan(
        plan, selection, (len(blank.boxes), classes, places), spec, metadata, tuple(warnings)
    )


def _preprocess(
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


def _logged_input(adapter: Adapter, detector: Detector) -> tuple[str, Size | None]:
    declared = adapter.logged.get_input_schema()
    specs = specs_from_schema(declared) if declared else adapter.declared_inputs()
    name, shape = (specs[0].name, specs[0].shape) if specs else (UNNAMED_INPUT, ())
    if not shape or DYNAMIC in shape[1:]:
        shape = getattr(load_example(adapter), "shape", ())
    fits = len(shape) in (3, 4) and shape[-3] == detector.channels
    return name, (shape[-2], shape[-1]) if fits else None


def _require_labels(metadata: dict[str, Any], classes: int) -> None:
    count = len(metadata.get("labels", ())) or classes
    if count != classes and (origin := metadata["origins"]["labels"]) != "model":
        raise UsageError(
            f"Cannot use the normalization: 'labels' ({origin}) has {count} names, and the "
            f"detector has {classes} classes, counting any background.\n"
            "Give the right value with --labels FILE."
        )


def _distortion(detector: Detector, plan: Preprocess) -> list[str]:
    wide, tall = (detector.input_size(None, own) for own in ((480, 640), (640, 480)))
    if plan.pad is not None or wide == tall:
        return []
    return [
        "The source keeps each image's proportions, and the export stretches all to the one size "
        f"{list(plan.size or ())}. For other images, give a 'preprocess.size' with their "
        "proportions, or 'preprocess.pad' to letterbox them, with --normalization."
    ]
