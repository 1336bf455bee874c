"""Small ONNX graphs, compiled into real libraries and compared with ONNX Runtime."""

import ctypes
import mmap
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from mlflow_export.compiler import android_cpu, compile_graph, host_cpu, load_graph, twin_cpu
from mlflow_export.compiler.cpu import X86_LEVELS
from mlflow_export.compiler.fusion import fuse
from mlflow_export.compiler.lowering import lower
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.targets.tvm.android.emulation import AbiRunner, find_launcher
from mlflow_export.targets.tvm.platforms import ANDROID, host_platform
from mlflow_export.targets.tvm.toolchain import build_library

HOST = host_cpu()
CPUS = {
    "host": HOST,
    "arm64": twin_cpu("arm64-v8a"),
    "armv7": twin_cpu("armeabi-v7a"),
}
if set(X86_LEVELS[1].features) < set(HOST.features):
    CPUS["avx2"] = X86_LEVELS[1]

_libc = ctypes.CDLL(None)


class Net:
    """Names stand for tensors; arrays and lists among an operator's inputs become constants."""

    def __init__(self, opset=21, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.feeds, self.weights, self.nodes, self.outputs = {}, [], [], []

    def normal(self, *shape, dtype="float32"):
        return self.random.standard_normal(shape).astype(dtype)

    def input(self, *shape, dtype="float32"):
        return self.given(self.normal(*shape, dtype=dtype))

    def given(self, values, dtype=None):
        self.feeds[name := f"x{len(self.feeds)}"] = np.asarray(values, dtype)
        return name

    def constant(self, values):
        if isinstance(values, str):
            return values
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op_type, *inputs, outputs=1, **attrs):
        names = [f"{op_type}_{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(op_type, [*map(self.constant, inputs)], names, **attrs))
        return names[0] if outputs == 1 else names

    def out(self, op_type, *inputs, **attrs):
        names = self.op(op_type, *inputs, **attrs)
        self.outputs += [names] if isinstance(names, str) else names
        return names

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        return helper.make_model(
            helper.make_graph(self.nodes, "net", inputs, outputs, self.weights),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=10,
        )

    def graph(self):
        return graph_of(self.model(), self.feeds)

    def operations(self, cpu=HOST, winograd=True, **options):
        return fuse(lower(self.graph(), cpu, winograd=winograd, **options))

    def kinds(self, cpu=HOST, **options):
        return [type(operation).__name__ for operation in self.operations(cpu, **options)]

    def run(self, cpu=HOST, **options):
        return run(self.graph(), self.feeds, cpu, **options)

    def check(self, cpu=HOST, tolerance=2e-5):
        assert_matches(self.model(), self.feeds, cpu, tolerance)


def graph_of(model, feeds):
    specs = [TensorSpec(name=name, dtype=x.dtype.name, shape=x.shape) for name, x in feeds.items()]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return load_graph(path, specs)


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_matches(model, feeds, cpu=HOST, tolerance=2e-5):
    """`tolerance` is relative to each output's largest finite value; 0 asks for equality."""
    graph = graph_of(model, feeds)
    results = run(graph, feeds, cpu)
    for spec, got, want in zip(graph.outputs, results, reference(model, feeds), strict=True):
        assert_close(got, want, tolerance, spec.name)


def run(graph, feeds, cpu, **options):
    """`cpu` is a `Cpu` or the name of an ABI. Android's are run as the check runs them."""
    cpu = android_cpu(cpu) if isinstance(cpu, str) else cpu
    abi = next((abi for abi, system in ANDROID.items() if system.triple == cpu.triple), None)
    if abi is None:
        with library_of(graph, cpu, **options) as library:
            return library.checked_run(feeds)
    costs = dict.fromkeys(("flops", "weight_bytes", "arena_bytes"), 0)
    manifest = {
        "details": {"name": "net", "runtime": "standalone"} | costs,
        "calling": {"batched": False},
        "inputs": [spec.model_dump() for spec in graph.inputs],
        "outputs": [spec.model_dump() for spec in graph.outputs],
    }
    with tempfile.TemporaryDirectory() as name:
        program = compile_graph(graph, cpu, "net", Path(name), **options)
        build_library(program, "net", ANDROID[abi], Path(name, "jni", abi))
        launcher = find_launcher(abi, needs=cpu.needs[len(cpu.features) :])
        return list(AbiRunner(Path(name), manifest, abi, launcher).run(feeds).values())


def assert_close(got, want, tolerance, name=""):
    if want.dtype.kind != "f" or not tolerance:
        np.testing.assert_array_equal(got, want, err_msg=name, strict=True)
        return
    allowed = tolerance * float(np.abs(want[np.isfinite(want)]).max(initial=0))
    np.testing.assert_allclose(got, want, rtol=0, atol=allowed, err_msg=name, strict=True)


@contextmanager
def library_of(graph, cpu=HOST, **options):
    with tempfile.TemporaryDirectory() as name:
        program = compile_graph(graph, cpu, "net", Path(name), **options)
        yield Library(build_library(program, "net", host_platform(), Path(name)), graph)


def fenced(shape, dtype, at_end):
    """Return an array that touches a page which cannot be read or written."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + (room - size) * at_end
    return memory[start : start + size].view(dtype).reshape(shape)


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class Library:
    def __init__(self, path, graph):
        self.graph, self.code = graph, ctypes.CDLL(str(path))
        self.code.net_create.restype = ctypes.c_void_p

    @contextmanager
    def handle(self, threads):
        handle = ctypes.c_void_p(self.code.net_create(threads))
        assert handle
        try:
            yield handle
        finally:
            self.code.net_destroy(handle)

    def call(self, handle, feeds, at_end=True):
        """Return the status and the outputs. A read or write outside a buffer ends the process."""
        inputs, outputs = (
            [fenced(spec.shape, spec.dtype, at_end) for spec in specs]
            for specs in (self.graph.inputs, self.graph.outputs)
        )
        for array, spec in zip(inputs, self.graph.inputs, strict=True):
            array[...] = feeds[spec.name]
        for array in outputs:
            array[...] = 77
        return self.code.net_run(handle, pointers(inputs), pointers(outputs)), outputs

    def checked_run(self, feeds):
        """The answers depend neither on the number of threads nor on what ran before."""
        poison = {
            k: np.full_like(x, np.nan) if x.dtype.kind == "f" else x for k, x in feeds.items()
        }
        with self.handle(1) as handle:
            status, outputs = self.call(handle, feeds, at_end=False)
        with self.handle(3) as handle:
            self.call(handle, poison)
            again = self.call(handle, feeds)
        assert (status, again[0]) == (0, 0)
        for spec, first, second in zip(self.graph.outputs, outputs, again[1], strict=True):
            np.testing.assert_array_equal(first, second, err_msg=spec.name)
        return outputs
