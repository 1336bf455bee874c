"""A small real network as ONNX: the cheapest source for tests of the pipeline itself."""

import mlflow
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS = np.random.default_rng(7).normal(size=(20, 4)).astype(np.float32)


def _weights(seed):
    rng = np.random.default_rng(seed)
    shapes = {"w1": (4, 8), "w2": (8, 3), "w3": (8, 3)}
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def network(seed=0, batch="rows", names=("x", "left", "right")):
    x, left, right = names
    nodes = [
        helper.make_node("MatMul", [x, "w1"], ["hidden"]),
        helper.make_node("Tanh", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "w2"], [left]),
        helper.make_node("MatMul", ["active", "w3"], [right]),
    ]
    return model_of(nodes, {x: [batch, 4]}, {left: [batch, 3], right: [batch, 3]}, _weights(seed))


def answers(rows, seed=0):
    weights = _weights(seed)
    active = np.tanh(rows @ weights["w1"])
    return {"left": active @ weights["w2"], "right": active @ weights["w3"]}


def model_of(nodes, inputs, outputs, weights=None):
    def floats(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    constants = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "tiny", floats(inputs), floats(outputs), constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def log(model=None, register=None, **keywords):
    """Log in a run of its own, and return MLflow's `ModelInfo`."""
    with mlflow.start_run():
        return mlflow.onnx.log_model(
            model or network(),
            name="tiny",
            registered_model_name=register,
            pip_requirements=[],
            save_as_external_data=False,
            **keywords,
        )


def save(path, model=None):
    onnx.save(model or network(), path)
    return path


def assert_answers(uri, seed=0):
    got = mlflow.pyfunc.load_model(str(uri)).predict(ROWS)
    for name, want in answers(ROWS, seed).items():
        np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=1e-5)
