"""Converters with a fault planted in them, which the check must catch."""

import ctypes
import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mlflow_export import routes
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.system import dotted
from tests.support.older import with_other_weights

_REAL = {name: route.convert for name, route in routes.TARGETS.items()}


def plant(monkeypatch, target, converter):
    route = dataclasses.replace(routes.TARGETS[target], convert=f"{__name__}:{converter.__name__}")
    monkeypatch.setitem(routes.TARGETS, target, route)


def _convert_changed(job, target, change):
    model = onnx.load(job.onnx)
    change(model.graph)
    onnx.save(model, changed := job.scratch / "changed.onnx")
    return dotted.load(_REAL[target])(job.model_copy(update={"onnx": changed}))


def change_weight(graph):
    for tensor in graph.initializer:
        if tensor.name == "w2":
            weight = numpy_helper.to_array(tensor).copy()
            weight[0, 0] += 0.05
            tensor.CopyFrom(numpy_helper.from_array(weight, "w2"))


def onnx_with_changed_weight(job: ConvertJob) -> Converted:
    return _convert_changed(job, "onnx", change_weight)


def onnx_with_other_weights(job: ConvertJob) -> Converted:
    return _convert_changed(job, "onnx", with_other_weights)


def openvino_with_changed_weight(job: ConvertJob) -> Converted:
    return _convert_changed(job, "openvino", change_weight)


def tvm_with_changed_weight(job: ConvertJob) -> Converted:
    return _convert_changed(job, "tvm", change_weight)


def onnx_with_swapped_outputs(job: ConvertJob) -> Converted:
    def swap(graph):
        graph.node[2].output[0], graph.node[3].output[0] = "right", "left"

    return _convert_changed(job, "onnx", swap)


def onnx_with_frozen_batch(job: ConvertJob) -> Converted:
    """It declares a dynamic batch, and works for the two rows that a converter traces."""

    def freeze(graph):
        graph.initializer.append(numpy_helper.from_array(np.array([2, 4]), "traced"))
        graph.node.insert(0, helper.make_node("Reshape", ["x", "traced"], ["frozen"]))
        graph.node[1].input[0] = "frozen"

    return _convert_changed(job, "onnx", freeze)


def crash(job: ConvertJob) -> Converted:
    ctypes.string_at(0)


def hang(job: ConvertJob) -> Converted:
    """It holds the interpreter lock, and has a child, as a converter that runs a compiler does."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)"])
    if report := os.getenv("PLANTED_PIDS"):
        Path(f"{report}.draft").write_text(f"{os.getpid()} {child.pid}")
        Path(f"{report}.draft").replace(report)
    ctypes.PyDLL(None).sleep(900)


def hog(job: ConvertJob) -> Converted:
    held = np.ones(900 << 20, np.uint8)
    time.sleep(900)
    return held


def show_environment(job: ConvertJob) -> Converted:
    converted = dotted.load(_REAL["onnx"])(job)
    print("chatter from the converter")
    return converted.model_copy(update={"details": {"variables": sorted(os.environ)}})
