import mlflow
import numpy as np
import onnx
import pytest

import mlflow_export
from mlflow_export.graphs.onnx import files
from tests.support.graphs import classifier, export_to, read_json, run_onnx, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def test_the_file_is_one_valid_file_with_a_named_dynamic_batch(tmp_path):
    folder = export_to(tmp_path, classifier(tmp_path / "m.onnx"), "onnx") / "onnx"

    assert [path.name for path in folder.glob("model.*")] == ["model.onnx"]
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    ends = [*model.graph.input, *model.graph.output]
    assert [end.name for end in ends] == ["image", "logits"]
    assert [end.type.tensor_type.shape.dim[0].dim_param for end in ends] == ["batch", "batch"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_weights_past_the_limit_of_one_file_go_beside_it(tmp_path, monkeypatch, precision):
    monkeypatch.setattr(files, "_SINGLE_FILE_LIMIT", 1000)
    source = classifier(tmp_path / "m.onnx")

    out = export_to(tmp_path, source, "onnx", options={"onnx.precision": precision}, force=True)

    (folder,) = out.glob("onnx*")
    assert "model.onnx.data" in read_json(folder / "export.json")["files"]
    rows = np.ones((3, 3, 16, 16), np.float32)
    got = mlflow.pyfunc.load_model(str(folder)).predict({"image": rows})["logits"]
    np.testing.assert_allclose(got, run_onnx(source, image=rows)["logits"], atol=5e-3)


def test_an_output_without_a_declared_shape_gets_its_rank(tmp_path):
    text = "g (float[N,2] x) => (float[] y) { y = Relu(x) }"

    out = export_to(tmp_path, save_graph(tmp_path / "m.onnx", text), "onnx")

    (output,) = onnx.load(out / "onnx/model.onnx").graph.output
    assert len(output.type.tensor_type.shape.dim) == 2


def test_an_operator_that_the_runtime_lacks_at_that_opset_is_named(tmp_path):
    text = "g (float[N,2] x) => (float[N,2] y) { y = Mish(x) }"

    result = mlflow_export.export(save_graph(tmp_path / "m.onnx", text), options={"onnx.opset": 13})

    assert result["onnx"].status == "unsupported"
    assert "Mish" in result["onnx"].error


@pytest.mark.parametrize(("opset", "version"), [(13, 7), (18, 8), (21, 10)])
def test_the_ir_version_is_the_lowest_that_the_opset_allows(tmp_path, opset, version):
    source = onnx.load(path := classifier(tmp_path / "m.onnx", opset=opset))
    source.ir_version = 11
    source.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 5))  # not used
    onnx.save(source, path)

    assert onnx.load(export_to(tmp_path, path, "onnx") / "onnx/model.onnx").ir_version == version


def test_an_int8_export_given_back_as_a_source_is_judged_as_quantized(tmp_path):
    rows = np.random.default_rng(0).normal(size=(64, 3, 16, 16)).astype(np.float32)
    options = {"onnx.precision": "int8", "check.agreement": 0.8}
    out = export_to(
        tmp_path, classifier(tmp_path / "m.onnx"), "onnx", samples=rows, options=options
    )

    again = export_to(tmp_path / "again", out / "onnx_int8/model.onnx", "openvino", samples=rows)

    assert read_json(again / "openvino/export.json")["source"]["quantized"]
    assert not read_json(out / "onnx_int8/export.json")["source"].get("quantized")


def test_a_source_that_is_onnx_keeps_its_operators(tmp_path):
    text = "g (float[N,2] x) => (float[N,2] y) { p = Sigmoid(x)\ny = Log(p) }"

    out = export_to(tmp_path, save_graph(tmp_path / "m.onnx", text), "onnx")

    model = onnx.load(out / "onnx/model.onnx")
    assert [node.op_type for node in model.graph.node] == ["Sigmoid", "Log"]
    assert not model.metadata_props
