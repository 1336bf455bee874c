"""The source's and the export's boxes on a golden image, which may be published."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Sequence

import numpy as np
from PIL import Image

from mlflow_export.comparison.boxes import has_boxes
from mlflow_export.comparison.boxes.exact import malformed
from mlflow_export.errors import summarize
from mlflow_export.jobs.check import CheckJob
from mlflow_export.normalization.detection import Found
from mlflow_export.normalization.preprocess import resolve
from mlflow_export.records.manifest import Manifest
from mlflow_export.records.picture import Box, Picture
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import read_cases

_MOST_BOXES = 20
_LARGEST = (640, 640)


def draw_boxes(job: CheckJob, manifest: Manifest, runner: Runner) -> Picture | None:
    """None unless the export is a detector, and either side finds something."""
    if job.golden is None or not any(map(has_boxes, cases := read_cases(job.golden))):
        return None
    case, metadata = cases[0].head(1), json.loads((job.folder / "meta_data.json").read_bytes())
    try:
        answer = Session(runner, manifest.model_dump()).run(case.inputs)
        if malformed(answer, 0):
            return None
    except Exception as error:  # the check has said so
        print(f"There is no picture: {summarize(error)}")
        return None
    source, export = (
        _boxes(Found.of(own, 0), metadata.get("labels", ())) for own in (case.outputs, answer)
    )
    if not (source or export):
        return None
    (pixels,) = case.inputs.values()
    if pixels.dtype != np.uint8 and (plan := resolve(metadata, manifest.inputs)):
        pixels = plan.invert(pixels)
    image = Image.fromarray(pixels[0][..., np.arange(3) % pixels.shape[3]])
    image.thumbnail(_LARGEST)
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    jpeg, (height, width) = base64.b64encode(content.getvalue()).decode(), pixels.shape[1:3]
    return Picture(jpeg=jpeg, height=height, width=width, source=source, export=export)


def _boxes(found: Found, names: Sequence[str]) -> tuple[Box, ...]:
    return tuple(
        Box(corners=box.tolist(), name=names[n] if 0 <= n < len(names) else str(n), score=score)
        for box, score, n in zip(
            found.boxes[:_MOST_BOXES], found.scores, found.labels, strict=False
        )
    )
