import cv2
import mlflow
import numpy as np
import pytest

from mlflow_export.errors import UsageError
from tests.support import graphs
from tests.support.graphs import IMAGENET, export_to, images, run_onnx, standardized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def test_with_pad_an_image_keeps_its_proportions_in_the_middle(tmp_path):
    source, to = graphs.classifier(tmp_path / "m.onnx"), ("onnx", "openvino")
    metadata = {"preprocess": IMAGENET | {"pad": 114}}

    options = {f"{target}.embed": "preprocess" for target in to}
    out = export_to(tmp_path, source, to, normalization=metadata, options=options)

    models = [mlflow.pyfunc.load_model(str(out / target)) for target in to]
    # 4.5 rounds down and 5.5 up, to the even number.
    sizes = {(9, 32): (4, 16), (11, 32): (6, 16), (45, 20): (16, 7), (1, 99): (1, 16)}
    for size, (rows, columns) in sizes.items():
        given, boxed = images(1, *size), np.full((1, 16, 16, 3), 114, np.float32)
        top, left = (16 - rows) // 2, (16 - columns) // 2
        resized = cv2.resize(given[0].astype(np.float32), (columns, rows))
        boxed[0, top : top + rows, left : left + columns] = resized
        want = run_onnx(source, image=standardized(boxed))["logits"]
        for model in models:
            np.testing.assert_allclose(model.predict(given)["logits"], want, atol=1e-4)


def test_pad_and_crop_together_are_refused(tmp_path):
    metadata = {"preprocess": IMAGENET | {"pad": 114, "crop": 0.875}}

    with pytest.raises(UsageError, match="keeps the whole image"):
        export_to(
            tmp_path, graphs.classifier(tmp_path / "m.onnx"), ["onnx"], normalization=metadata
        )
