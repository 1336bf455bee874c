"""Graphs whose sizes depend on values, compiled once and compared with ONNX Runtime many times."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from mlflow_export.compiler import load_graph
from mlflow_export.records.manifest import TensorSpec
from tests.compiler.nets import assert_close, library_of


def bounded_graph(model, feeds, bound=None):
    specs = [TensorSpec(name=name, dtype=x.dtype.name, shape=x.shape) for name, x in feeds.items()]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return load_graph(path, specs, bound)


def trimmed(graph, buffers):
    """Return the model's own outputs. What is cut off must be zeros."""
    found = dict(zip((spec.name for spec in graph.outputs), buffers, strict=True))
    for name, (count, axes) in graph.counts.items():
        whole, sizes = found[name], dict(zip(axes, found.pop(count), strict=True))
        found[name] = whole[tuple(slice(sizes.get(axis)) for axis in range(whole.ndim))].copy()
        assert np.count_nonzero(whole) == np.count_nonzero(found[name])
    return found


class Compared:
    def __init__(self, model, library, handle):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.library, self.handle, self.graph = library, handle, library.graph

    def status(self, feeds):
        return self.library.call(self.handle, feeds)[0]

    def run(self, feeds):
        status, buffers = self.library.call(self.handle, feeds)
        assert status == 0
        return trimmed(self.graph, buffers)

    def check(self, feeds, tolerance=2e-5):
        found = self.run(feeds)
        for (name, got), want in zip(found.items(), self.session.run(None, feeds), strict=True):
            assert_close(got, want, tolerance, name)
        return list(found.values())


@contextmanager
def compared(model, feeds, bound=None):
    graph = bounded_graph(model, feeds, bound)
    with library_of(graph) as library, library.handle(2) as handle:
        yield Compared(model, library, handle)
