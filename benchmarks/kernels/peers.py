"""Other runtimes, each as a call that returns a network's outputs."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from mlflow_export.runtime.tflite_runner import open_interpreter


def onnx_runtime(path: Path, feeds: dict, threads: int) -> Callable:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feeds)


def openvino_runtime(path: Path, feeds: dict, threads: int) -> Callable | None:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    # Pinning would leave this thread, and the threads that it starts later, on one core.
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    try:
        model = core.read_model(path)
    except RuntimeError:  # It has no tree ensembles.
        return None
    model.reshape({name: list(x.shape) for name, x in feeds.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def litert(path: Path, feeds: dict, threads: int) -> Callable | None:
    if not path.exists():
        return None
    interpreter = open_interpreter(path, threads)
    interpreter.allocate_tensors()
    if left := outside_xnnpack(interpreter):
        print(f"{path.name}: XNNPACK leaves {dict(left)} to slower kernels.", file=sys.stderr)
    (source,), (x,) = interpreter.get_input_details(), feeds.values()
    interpreter.set_tensor(source["index"], x)
    results = [result["index"] for result in interpreter.get_output_details()]

    def call() -> list:
        interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return call


def outside_xnnpack(interpreter) -> Counter:
    """Count the operators that LiteRT runs itself. Delegates are listed after what they replace."""
    writers = {index: op for op in interpreter._get_ops_details() for index in op["outputs"]}
    pending, run = [result["index"] for result in interpreter.get_output_details()], {}
    while pending:
        if (op := writers.get(pending.pop())) and op["index"] not in run:
            run[op["index"]] = op["op_name"]
            pending.extend(op["inputs"])
    return Counter(name for name in run.values() if name != "DELEGATE")


def ncnn_runtime(path: Path, feeds: dict, threads: int) -> Callable:
    """The image is made channels-first once, outside the timing."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError(f"ncnn cannot load {path}.")
    (image,) = feeds.values()
    planes = np.ascontiguousarray(image[0].transpose(2, 0, 1))

    def call() -> list:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(planes))
            return [np.array(extractor.extract(name)[1]) for name in net.output_names()]

    return call
