"""Where the ONNX graph is right, each runtime must compute it rightly on special values."""

from importlib import metadata

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.runtime.onnx_runner import open_session, run_session
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import import_openvino
from mlflow_export.targets.onnx import repairs as onnx_repairs
from tests.compiler.nets import Net, library_of
from tests.targets.edges.cases import EDGES

pytestmark = pytest.mark.slow

# ONNX Runtime 1.23 loses a row's variance far from zero, and lacks the last at opset 22.
BEYOND_1_23 = ("LayerNormalization", "constant rows far from zero", "LpNormalization")


class Formulas(Net):
    """`g.Add(x, 1.0)` adds a node. Python's floats are float32."""

    def constant(self, values):
        is_float = isinstance(values[0] if isinstance(values, list) else values, float)
        return super().constant(np.float32(values) if is_float else values)

    def __getattr__(self, op_type):
        return lambda *inputs, **attributes: self.op(op_type, *inputs, **attributes)


def net_of(edges):
    net = Formulas(opset=22)
    net.outputs += [edge.build(net, *map(net.given, edge.inputs)) for edge in edges]
    return net


def on_onnx_runtime(net, folder):
    model = ir.from_proto(onnx.shape_inference.infer_shapes(net.model()))
    onnx_repairs.repair(model)
    session = open_session(ir.to_proto(model).SerializeToString(), threads=1)
    return list(run_session(session, net.feeds).values())


def on_openvino(net, folder, dynamic=False):
    core, model = import_openvino().Core(), net.model()
    from mlflow_export.targets.openvino.repairs import repair

    for value in model.graph.input if dynamic else ():
        value.type.tensor_type.shape.dim[0].dim_param = value.name
    onnx.save(model, path := folder / "model.onnx")
    repair(read := core.read_model(to_tensor_graph(path, folder, float64=False).path))
    import_openvino().save_model(read, folder / "model.xml", compress_to_fp16=False)
    results = core.compile_model(folder / "model.xml", "CPU", CONFIG)(net.feeds)
    return [results[name] for name in net.outputs]


def on_our_compiler(net, folder):
    with library_of(net.graph()) as library, library.handle(1) as handle:
        status, outputs = library.call(handle, net.feeds)
    assert status == 0
    return outputs


RUNTIMES = {
    "onnx": on_onnx_runtime,
    "openvino": on_openvino,
    # OpenVINO has other kernels and fusions for shapes that it does not know beforehand.
    "openvino with a dynamic batch": lambda net, folder: on_openvino(net, folder, dynamic=True),
    "tvm": on_our_compiler,
}


@pytest.fixture(scope="module")
def answers():
    def answer(edge):
        if edge.want is None:
            net = net_of([edge])
            return ReferenceEvaluator(net.model()).run(None, net.feeds)[0]
        return edge.want(*(x.astype(float) if x.dtype.kind == "f" else x for x in edge.inputs))

    with np.errstate(all="ignore"):
        return [answer(edge) for edge in EDGES]


def differs(edge, got, want):
    """As in the check, a value counts where the right answer is finite."""
    if got.shape != want.shape or got.dtype.kind != "f":
        return not np.array_equal(got, want)
    with np.errstate(over="ignore"):
        counts = np.isfinite(want := want.astype(got.dtype))
    return not np.allclose(got[counts], want[counts], edge.rtol, edge.atol)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_operators_give_numpys_answers_on_special_values(tmp_path, answers, runtime):
    is_older = runtime == "onnx" and metadata.version("onnxruntime").startswith("1.23.")
    kept = [n for n, edge in enumerate(EDGES) if not (is_older and edge.name in BEYOND_1_23)]
    results = RUNTIMES[runtime](net_of([EDGES[n] for n in kept]), tmp_path)

    compared = ((EDGES[n], got, answers[n]) for n, got in zip(kept, results, strict=True))
    assert [edge.name for edge, got, want in compared if differs(edge, got, want)] == []
