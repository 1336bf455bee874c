import string

import mlflow
import numpy as np
import pytest

import mlflow_export
from mlflow_export.routes import TARGETS
from mlflow_export.runtime.openvino_runner import import_openvino
from tests.support.graphs import classifier, export_to, read_json, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def read_ir(out):
    return import_openvino().Core().read_model(out / "openvino/model.xml")


def test_weights_stay_float32_and_the_batch_dynamic(tmp_path):
    model = read_ir(export_to(tmp_path, classifier(tmp_path / "m.onnx"), "openvino"))

    constants = [node for node in model.get_ops() if node.get_type_name() == "Constant"]
    assert "f16" not in {node.get_element_type().get_type_name() for node in constants}
    assert model.input().get_partial_shape()[0].is_dynamic
    assert [port.get_names() for port in (*model.inputs, *model.outputs)] == [{"image"}, {"logits"}]


def test_odd_names_unused_inputs_and_outputs_that_copy_others_keep_their_place(tmp_path):
    text = """g (float[N,2] "größe, cm", int64[N] "un used", float[N,2] "a:0")
        => (float[N,2] "sum <1>", float[N,2] "same", float[N,2] "echo\\\\") {
        "sum <1>" = Add("größe, cm", "a:0")
        "same" = Identity("sum <1>")
        "echo\\\\" = Identity("a:0")
    }"""

    out = export_to(tmp_path, save_graph(tmp_path / "m.onnx", text), "openvino,onnx")

    model = read_ir(out)
    assert [port.get_any_name() for port in model.inputs] == ["größe, cm", "un used", "a:0"]
    assert [port.get_any_name() for port in model.outputs] == ["sum <1>", "same", "echo\\"]
    inputs = {"größe, cm": [[1.0, 2.0]], "un used": [0], "a:0": [[10.0, 20.0]]}
    got = mlflow.pyfunc.load_model(str(out / "openvino")).predict(inputs)
    assert [array.tolist() for array in got.values()] == [[[11, 22]], [[11, 22]], [[10, 20]]]


def test_every_numeric_type_comes_back_as_it_went_in(tmp_path):
    types = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float", "double"]
    inputs = ", ".join(f"{kind}[N,2,3] x_{kind}" for kind in types)
    outputs = ", ".join(f"{kind}[N,3,2] y_{kind}" for kind in types)
    body = "\n".join(f"y_{kind} = Transpose<perm=[0,2,1]>(x_{kind})" for kind in types)
    source = save_graph(tmp_path / "m.onnx", f"g ({inputs}) => ({outputs}) {{ {body} }}")

    model = read_ir(export_to(tmp_path, source, "openvino"))

    found = [port.get_element_type().to_dtype() for port in model.outputs]
    assert found == [np.dtype("float32" if kind == "float" else kind) for kind in types]


def test_a_scalar_input_is_taken(tmp_path):
    text = "g (float[N,2] x, float gain) => (float[N,2] y) { y = Mul(x, gain) }"

    out = export_to(tmp_path, save_graph(tmp_path / "m.onnx", text), "openvino")

    got = mlflow.pyfunc.load_model(str(out / "openvino")).predict({"x": [[1, 2]], "gain": 3})
    assert got["y"].tolist() == [[3, 6]]


def test_a_refusal_names_the_operator_and_spares_the_other_target(tmp_path):
    text = "g (int32[N,3] x) => (uint32[N,3] y) { y = com.microsoft.MurmurHash3(x) }"

    result = mlflow_export.export(save_graph(tmp_path / "m.onnx", text), "openvino,onnx")

    assert result["onnx"].ok
    assert result["openvino"].status == "unsupported"
    assert "OpenVINO has no operator for" in result["openvino"].error
    assert "MurmurHash3" in result["openvino"].error


@pytest.mark.parametrize("axis", [1, 2])
def test_vector_added_after_a_reduction_goes_along_the_last_axis(tmp_path, axis):
    text = """g (float[N,3,3] x) => (float[N,3] y) {
        total = ReduceSum<keepdims=0>(x, axes)
        y = Add(total, bias)
    }"""
    path = save_graph(tmp_path / "m.onnx", text, axes=[axis], bias=[1.0, 20.0, 300.0])
    model = mlflow.pyfunc.load_model(str(export_to(tmp_path, path, "openvino") / "openvino"))

    x = np.random.default_rng(0).normal(size=(5, 3, 3)).astype(np.float32)
    np.testing.assert_allclose(model.predict(x)["y"], x.sum(axis) + np.array([1, 20, 300]), 1e-5)


def test_the_manifest_and_the_snippet_give_the_configuration_for_plain_openvino(tmp_path):
    folder = export_to(tmp_path, classifier(tmp_path / "m.onnx"), "openvino") / "openvino"
    rows = np.ones((1, 3, 16, 16), np.float32)
    names = {"mlflow": mlflow, "openvino": import_openvino(), "data": rows}

    exec(string.Template(TARGETS["openvino"].usage).substitute(uri=folder), names)

    assert read_json(folder / "export.json")["details"]["config"] == names["config"]
    assert names["compiled"].get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert np.array_equal(names["compiled"](rows)[0], names["model"].predict(rows)["logits"])
