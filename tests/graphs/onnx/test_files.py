import numpy as np
import onnx
import onnx_ir as ir
import pytest

from mlflow_export.graphs.onnx.builder import Builder, concat
from mlflow_export.graphs.onnx.files import save_final


@pytest.mark.parametrize("mapped", [False, True])
def test_one_file_holds_large_and_small_weights_as_onnx_writes_them(mapped, tmp_path):
    rng = np.random.default_rng(0)
    arrays = [rng.random(size).astype(np.float32) for size in (3, 1 << 18, 127, (1 << 19) + 1)]
    graph = ir.Graph([], [], nodes=[], opset_imports={"": 18}, name="weights")
    builder = Builder(graph)
    graph.outputs.append(concat([builder.constant(array) for array in arrays], axis=0).value)
    model = ir.Model(graph, ir_version=9, metadata_props={"kept": "yes"})
    wanted = ir.to_proto(model)
    if mapped:
        ir.save(model, tmp_path / "first.onnx", external_data="first.data", size_threshold_bytes=0)
        model = ir.load(tmp_path / "first.onnx")
    for _ in range(2):  # saving leaves the model whole
        save_final(model, tmp_path / "model.onnx")
    got = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    got.graph.initializer.sort(key=lambda weight: weight.name)
    assert got == wanted


def test_a_small_model_is_written_byte_for_byte_as_onnx_writes_it(tmp_path):
    graph = ir.Graph([], [], nodes=[], opset_imports={"": 18, "ai.onnx.ml": 3}, name="small")
    graph.outputs.append(Builder(graph).constant([1.0]).value)
    model = ir.Model(graph, ir_version=9, producer_name="maker", metadata_props={"kept": "yes"})
    save_final(model, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == ir.to_proto(model).SerializeToString()
