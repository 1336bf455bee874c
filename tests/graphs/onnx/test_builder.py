import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder


def test_a_second_builder_repeats_no_nodes_name():
    x = ir.val("x", ir.DataType.FLOAT, ir.Shape([1]))
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 18})
    for _ in range(2):
        Builder(graph).wrap(x).apply("Neg")
    assert len({node.name for node in graph}) == 2
