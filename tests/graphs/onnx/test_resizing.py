import mlflow
import numpy as np
import onnx_ir as ir
import onnxruntime
import openvino
import pytest
from PIL import Image

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.graphs.onnx.builder import Builder
from mlflow_export.graphs.onnx.resizing import resize_as_trained
from mlflow_export.normalization.resizing import Resizing
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.openvino_config import CONFIG
from tests.support import graphs
from tests.support.graphs import IMAGENET, MEAN, STD, images, run_onnx, standardized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TIMM = {"input_size": [3, 16, 16], "mean": MEAN, "std": STD, "crop_pct": 0.85}
TIMM |= {"interpolation": "bicubic"}


def graph_of(plan, channels, opset):
    spec = TensorSpec(name="x", dtype="uint8", shape=(-1, -1, -1, channels))
    shape = ir.Shape(["rows", "height", "width", channels])
    value = ir.Value(name="x", type=ir.TensorType(ir.DataType.UINT8), shape=shape)
    graph = ir.Graph([value], [], nodes=[], opset_imports={"": opset}, name="g")
    graph.outputs.append(resize_as_trained(Builder(graph).wrap(value), plan, spec).value)
    return ir.to_proto(ir.Model(graph, ir_version=8)).SerializeToString()


@pytest.mark.parametrize(
    ("filter", "rule", "target", "channels", "opset"),
    [
        ("bicubic", "shortest", (19, 19), 3, 18),
        ("bilinear", "shortest", (13, 17), 3, 13),
        ("bilinear", "stretch", (15, 20), 1, 21),
        ("lanczos", "cover", (14, 19), 3, 18),
        ("nearest", "shortest", (20, 20), 3, 18),
        ("opencv", "fit", (12, 16), 3, 18),
    ],
)
def test_a_graph_gives_every_pixel_of_the_reference(filter, rule, target, channels, opset):
    even = filter != "bilinear"
    plan = Resizing(
        size=(12, 16), filter=filter, rule=rule, target=target, cuts_to_even=even, fill=9
    )
    model, core, rng = graph_of(plan, channels, opset), openvino.Core(), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(model)
    compiled = core.compile_model(core.read_model(model), "CPU", CONFIG)

    for size in [target, (1, 1), (24, 32), *rng.integers(1, 70, (40, 2))]:
        rows = rng.integers(0, 256, (2, *size, channels), np.uint8)
        assert np.array_equal(session.run(None, {"x": rows})[0], plan.apply(rows)), size
        settled = plan.without_ties(rows)
        assert np.array_equal(compiled(settled)[0], plan.apply(settled)), size


def as_timm(row):
    """Resize(18, BICUBIC) and CenterCrop(16), for an image that is wider than tall."""
    image = Image.fromarray(row).resize((18 * row.shape[1] // len(row), 18), Image.BICUBIC)
    left = round((image.width - 16) / 2)
    return np.asarray(image.crop((left, 1, left + 16, 17)))


def test_every_target_resizes_as_in_training(tmp_path):
    source, to = graphs.classifier(tmp_path / "m.onnx"), ("onnx", "openvino", "tvm")
    options = {target: {"embed": "preprocess", "resize": "training"} for target in to}
    options["tvm"]["shapes"] = "image:1x48x83x3"

    out = graphs.export_to(tmp_path, source, to, normalization=TIMM, options=options)

    for target, size in [*((own, (48, 83)) for own in to), ("onnx", (16, 16))]:
        rows = images(3, *size)
        want = run_onnx(source, image=standardized(np.stack([*map(as_timm, rows)])))["logits"]
        got = mlflow.pyfunc.load_model(str(out / target)).predict(rows)["logits"]
        np.testing.assert_allclose(got, want, atol=1e-4)
    assert {"crop", "interpolation"} <= set(
        graphs.read_json(out / "tvm/meta_data.json")["in_graph"]
    )
    assert mlflow_export.verify(out / "openvino").ok


def test_a_filter_that_is_assumed_is_named_in_a_warning(tmp_path):
    result = mlflow_export.export(
        graphs.classifier(tmp_path / "m.onnx"),
        normalization={"preprocess": IMAGENET},
        options={"onnx": {"embed": "preprocess", "resize": "training"}},
    )

    assert any("bilinear with antialiasing" in text for text in result["onnx"].warnings)


def test_a_filter_that_cannot_be_followed_is_refused_only_where_it_is_asked_for(tmp_path):
    options = {"onnx.embed": "preprocess", "openvino.embed": "preprocess"}

    result = mlflow_export.export(
        graphs.classifier(tmp_path / "m.onnx"),
        "onnx,openvino",
        normalization=TIMM | {"interpolation": "hamming"},
        options=options | {"openvino.resize": "training"},
    )

    assert result["onnx"].ok
    assert result["openvino"].status == "unsupported"
    assert "'preprocess.interpolation' is 'hamming'" in result["openvino"].error


def test_training_needs_the_preprocessing_built_in(tmp_path):
    with pytest.raises(UsageError, match="add embed=preprocess"):
        mlflow_export.export("models:/any/1", options={"onnx.resize": "training"})
