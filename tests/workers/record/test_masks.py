import mlflow
import numpy as np
import pytest

import mlflow_export
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.normalization.segmentation import Segmentation, near_ties
from mlflow_export.records.manifest import TensorSpec
from tests.support import graphs

SCALE = {"preprocess": {"scale": 255}}


@pytest.mark.slow
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_segmenter_gives_the_class_of_each_pixel(channels_last, module_store, inline, tmp_path):
    into, back = ("0,3,1,2", "0,2,3,1") if channels_last else ("0,1,2,3",) * 2
    shape = "N,16,16,{}" if channels_last else "N,{},16,16"
    text = f"""g (float[{shape.format(3)}] image) => (float[{shape.format(5)}] scores) {{
        x = Transpose<perm=[{into}]>(image)
        y = Conv<pads=[1,1,1,1]>(x, kernel)
        scores = Transpose<perm=[{back}]>(y)
    }}"""
    kernel = np.random.default_rng(0).normal(0, 1, (5, 3, 3, 3))
    source = graphs.save_graph(tmp_path / "m.onnx", text, kernel=kernel)

    options = {"onnx.embed": "preprocess,postprocess"}
    out = graphs.export_to(tmp_path, source, "onnx", normalization=SCALE, options=options)

    pixels = graphs.images(3)
    given = (pixels if channels_last else pixels.transpose(0, 3, 1, 2)) / np.float32(255)
    want = graphs.run_onnx(source, image=given)["scores"].argmax(3 if channels_last else 1)
    got = mlflow.pyfunc.load_model(str(out / "onnx")).predict(pixels)
    assert list(got) == ["mask"]
    np.testing.assert_array_equal(got["mask"], want)
    assert mlflow_export.verify(out / "onnx").ok


def test_only_a_class_within_the_tolerance_of_the_best_may_take_a_pixel():
    scores = np.array([[2, 1.9995, 1.99, 0]] * 3, np.float32).T.reshape(1, 4, 1, 3)
    plan = Segmentation(TensorSpec(name="out", dtype="float32", shape=scores.shape), axis=1)

    near = near_ties(
        plan.basis({"out": scores}), np.array([[[1, 2, 3]]]), DEFAULT_TOLERANCES["fp32"]
    )

    assert near.tolist() == [[[True, False, False]]]


@pytest.mark.slow
def test_a_graph_of_yolo_is_not_taken_for_an_anomaly_model(module_store, inline, tmp_path):
    text = """g (float[N,3,32,32] image) => (float[N,6,21] output0) {
        c = Conv(image, kernel)
        output0 = Reshape(c, shape)
    }"""
    kernel = np.random.default_rng(0).normal(0, 1, (6, 3, 30, 26))
    source = graphs.save_graph(tmp_path / "m.onnx", text, kernel=kernel, shape=[0, 6, 21])

    result = mlflow_export.export(source, "onnx", options={"onnx.embed": "postprocess"})

    assert result["onnx"].status == "unsupported"
    assert "holds a detector's boxes" in result["onnx"].error
