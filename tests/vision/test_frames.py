import numpy as np
import pytest
from torchvision.models import detection

from mlflow_export.records.manifest import Manifest
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.frames.planes import as_frame
from tests.support.shapes import assert_same_boxes, pictures
from tests.vision.test_detectors import exported, logged, own_boxes, with_pyramid

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def test_a_detector_gives_its_own_boxes_in_the_upright_frame(tmp_path):
    settings = {"score_thresh": 0.01, "topk_candidates": 40, "detections_per_img": 25}
    model = with_pyramid(detection.FCOS, (1,), **settings)
    options = {"android.frames": "rgba", "android.abis": "x86_64"}

    exported(logged(model, (-1, 3, 72, 96)), tmp_path, ["android"], options, "postprocess")

    manifest = Manifest.read(tmp_path / "android").model_dump()
    library = android_runners(tmp_path / "android", manifest, None, None)[0].harness()
    # Halving this one leaves no fractions, which torch would keep and a frame would round.
    picture = np.kron(*pictures([(72, 96)]), np.ones((2, 2, 1), np.uint8))
    for rotation in (0, 90, 180, 270):
        got = library.run_frame(as_frame(picture, "rgba", rotation, padding=8))
        found = {name: got[name][:, : got["count"][0]] for name in ("boxes", "scores", "labels")}
        assert_same_boxes(got | found, *own_boxes(model, picture))
