"""One call of an operator as an ONNX graph, the framework's answers, and how they are judged."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from mlflow_export.runtime.openvino_runner import TOO_LARGE

RTOL, ATOL = 1e-3, 1e-5
NON_FINITE, PAST_INT32 = "NaN and infinity", "past 2^31"
"""Kinds of value for which an export may get a limit, if its runtime cannot follow the graph."""

_NOISE_MARGIN = 8

Status = Literal["right", "limit", "refused", "differs"]
Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Feed:
    """One set of values, in the order of the graph's inputs and outputs."""

    kind: str
    inputs: Arrays
    wanted: Arrays
    noise: Arrays | None = None
    """How far rounding alone moves each wanted value; infinite where the value is unspecified."""


@dataclass(frozen=True)
class Probe:
    operator: str
    """Its row in the table. Several probes may share one."""
    graph: onnx.ModelProto
    """With fixed input shapes, and its weights inside."""
    feeds: Sequence[Feed]
    call: str = ""
    """The arguments, for whoever reads a failure."""

    def digest(self) -> str:
        digest = hashlib.sha256(self.graph.SerializeToString())
        for feed in self.feeds:
            for array in (*feed.inputs, *feed.wanted, *(feed.noise or ())):
                digest.update(array.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Verdict:
    status: Status
    kinds: tuple[str, ...] = ()
    """The kinds of value on which it differs."""
    detail: str = ""


def judge(
    feeds: Sequence[Feed], answers: Sequence[Arrays | Exception], limits: Sequence[str] = ()
) -> Verdict:
    """`answers` has an entry for each feed. A difference only on `limits` is no fault.

    Nor is it one where the graph itself says that a whole number has left int32.
    """
    found, limits = {}, [*limits]
    for feed, answer in zip(feeds, answers, strict=True):
        if problem := _difference(feed, answer):
            found[feed.kind] = problem
            limits += [feed.kind] * (isinstance(answer, Exception) and TOO_LARGE in str(answer))
    if not found:
        return Verdict("right")
    faults = [kind for kind in found if kind not in limits]
    return Verdict("differs" if faults else "limit", tuple(found), found[(faults or [*found])[0]])


def _difference(feed: Feed, answer: Arrays | Exception) -> str | None:
    if isinstance(answer, Exception):
        return f"raises {' '.join(str(answer).split())[-200:]}"
    for index, (want, got) in enumerate(zip(feed.wanted, answer, strict=True)):
        if got.shape != want.shape:
            return f"shape {got.shape}, not {want.shape}"
        noise = feed.noise[index] if feed.noise else np.zeros(want.shape)
        with np.errstate(all="ignore"):
            if want.dtype.kind == "f":
                allowed = ATOL + RTOL * np.abs(want) + _NOISE_MARGIN * noise
                wrong = ~(np.abs(got.astype(np.float64) - want) <= allowed) & np.isfinite(allowed)
            else:
                wrong = (got != want) & (noise == 0)
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            given = [a[place].item() for a in feed.inputs if a.shape == want.shape]
            return f"{got[place]}, not {want[place]}" + (f", for {given}" if given else "")
    return None


def cut_out(model: onnx.ModelProto, parts: Sequence[tuple[int, int]]) -> list[onnx.ModelProto]:
    """Split a graph of independent calls, given each one's number of inputs and of outputs."""
    graph = model.graph
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output}
    inputs, outputs, pieces = iter(graph.input), iter(graph.output), []
    weights = {tensor.name: tensor for tensor in graph.initializer}
    shapes = {value.name: value for value in graph.value_info}
    for taken, given in parts:
        ends = [next(outputs) for _ in range(given)]
        needed, waiting = {}, [end.name for end in ends]
        while waiting:
            if (name := waiting.pop()) and name not in needed:
                needed[name] = None
                waiting += _reads(graph.node[makers[name]]) if name in makers else []
        piece = onnx.helper.make_graph(
            [graph.node[place] for place in sorted({makers[n] for n in needed if n in makers})],
            "probe",
            [next(inputs) for _ in range(taken)],
            ends,
            [weights[name] for name in needed if name in weights],
            value_info=[shapes[name] for name in needed if name in shapes],
        )
        pieces.append(_model_like(model, renamed(piece, "v")))
    return pieces


def merged(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """Put graphs of one opset side by side, with their inputs and outputs in order."""
    graph = onnx.GraphProto()
    for index, model in enumerate(models):
        graph.MergeFrom(renamed(model.graph, f"p{index}_"))
    return _model_like(max(models, key=lambda model: len(model.opset_import)), graph)


def renamed(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """A copy whose names depend on nothing but its structure, so that its digest does not."""
    names: dict[str, str] = {"": ""}

    def new(name: str) -> str:
        return names.setdefault(name, f"{prefix}{len(names)}")

    def rename(part: onnx.GraphProto) -> None:
        for value in (*part.input, *part.initializer, *part.output, *part.value_info):
            value.name = new(value.name)
            value.ClearField("metadata_props")
        for node in part.node:
            node.input[:], node.output[:] = [*map(new, node.input)], [*map(new, node.output)]
            node.name = f"{node.op_type}_{max(node.output)}"
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    rename(attribute.g)

    (copy := onnx.GraphProto()).CopyFrom(graph)
    rename(copy)
    return copy


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = [n for attribute in node.attribute for own in attribute.g.node for n in _reads(own)]
    return [*node.input, *inner]


def _model_like(model: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    return onnx.helper.make_model(
        graph,
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
        producer_name=model.producer_name,
    )


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    """An operator's verdict. One that is refused in some uses and right in the others is right."""
    by_status: Mapping[str, Verdict] = {v.status: v for v in reversed(verdicts)}
    first = next(by_status[s] for s in ("differs", "limit", "right", "refused") if s in by_status)
    kinds = [kind for v in verdicts if v.status == first.status for kind in v.kinds]
    return Verdict(first.status, tuple(dict.fromkeys(kinds)), first.detail)
