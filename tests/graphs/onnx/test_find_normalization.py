import numpy as np
import onnx_ir as ir
import pytest

from mlflow_export.graphs.onnx.find_normalization import preprocessing_in
from mlflow_export.records.manifest import TensorSpec
from tests.support import graphs
from tests.support.graphs import IMAGENET, MEAN, STD

CAFFE = {"mean": [103.9, 116.8, 123.7], "scale": 1, "color": "BGR"}
CONSTANTS = {
    "mean": np.reshape(MEAN, (3, 1, 1)),
    "std": np.reshape(STD, (3, 1, 1)),
    "caffe": np.reshape(CAFFE["mean"], (3, 1, 1)),
    "learnt": np.random.default_rng(0).random((3, 16, 16)),
    "means": MEAN,
    "variances": np.square(STD),
    "ones": np.ones(3),
    "zeros": np.zeros(3),
    "backwards": [2, 1, 0],
    "full": 255.0,
}
APART = "red, green, blue = Split<axis=1, num_outputs=3>(image)"
ALL = ["scale", "mean", "std"]


@pytest.mark.parametrize(
    ("first", "preprocess", "in_graph", "warns"),
    [
        ("y = Identity(image)", IMAGENET, [], False),
        ("y = Sub(image, learnt)", IMAGENET, [], False),
        ("y = InstanceNormalization(image, ones, zeros)", IMAGENET, [], False),
        ("y = BatchNormalization(image, ones, zeros, means, variances)", IMAGENET, ALL[1:], False),
        ("a = Sub(image, mean) s = Abs(std) y = Div(a, s)", IMAGENET, ALL[1:], False),
        ("a = Div(image, full) b = Sub(a, mean) y = Div(b, std)", IMAGENET, ALL, False),
        (
            f"{APART} a = Concat<axis=1>(blue, green, red) y = Sub(a, caffe)",
            CAFFE,
            [*ALL, "color"],
            False,
        ),
        ("a = Sub(image, caffe) y = Gather<axis=1>(a, backwards)", CAFFE, ALL, False),
        ("y = Sub(image, caffe)", IMAGENET, ALL, True),
        ("y = Sub(image, mean)", IMAGENET, [], True),
    ],
)
def test_a_graphs_own_scaling_is_found_however_it_is_spelt(
    tmp_path, first, preprocess, in_graph, warns
):
    model = ir.load(graphs.classifier(tmp_path / "m.onnx", first, **CONSTANTS))
    spec = TensorSpec(name="image", dtype="float32", shape=(-1, 3, 16, 16))

    found, warnings = preprocessing_in(model, {"preprocess": preprocess}, [spec])

    assert (found, bool(warnings)) == (in_graph, warns)
