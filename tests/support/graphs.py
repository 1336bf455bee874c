"""Small real ONNX models, which cost no framework's import, and ways to export and run them."""

import json

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser

import mlflow_export
from mlflow_export.runtime.onnx_runner import open_session, run_session

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"mean": MEAN, "std": STD, "scale": 1 / 255}


def save_graph(path, text, opset=18, **weights):
    """`text` is a graph in ONNX's own notation."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def classifier(path, first="y = Identity(image)", last="logits = Identity(z)", opset=18, **weights):
    """Images of 3 x 16 x 16 to 4 scores. `first` leads from the input to `y`, `last` from `z`."""
    rng = np.random.default_rng(0)
    text = f"""g (float[N,3,16,16] image) => (float[N,4] logits) {{
        {first}
        c = Conv<strides=[2,2]>(y, kernel)
        r = Relu(c)
        f = Flatten(r)
        z = MatMul(f, dense)
        {last}
    }}"""
    kernel, dense = rng.normal(0, 0.3, (8, 3, 3, 3)), rng.normal(0, 0.05, (392, 4))
    return save_graph(path, text, opset, kernel=kernel, dense=dense, **weights)


def detector(path):
    """Images of 3 x 16 x 16 to a map of positive anomaly scores."""
    text = """g (float[N,3,16,16] image) => (float[N,1,16,16] heat) {
        c = Conv<pads=[1,1,1,1]>(image, kernel)
        heat = Softplus(c)
    }"""
    return save_graph(path, text, kernel=np.random.default_rng(0).normal(0, 0.2, (1, 3, 3, 3)))


def images(rows, height=16, width=16, seed=1):
    return np.random.default_rng(seed).integers(256, size=(rows, height, width, 3), dtype=np.uint8)


def standardized(pixels):
    return ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)


def run_onnx(path, **inputs):
    return run_session(open_session(path), inputs)


def export_to(folder, model, to, **arguments):
    """Export, require that every target is verified, and return the folder that holds them."""
    mlflow_export.export(model, to, output_dir=folder / "out", **arguments).raise_for_status()
    return folder / "out"


def read_json(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(path.read_text("utf-8"), parse_constant=refuse)
