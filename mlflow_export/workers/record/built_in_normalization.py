"""Builds normalization into the graph, and records the answers that the result must give.

Those come from the source itself, between the NumPy references for what goes before and after it.
"""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from mlflow import types

from mlflow_export.comparison.advice import are_probabilities
from mlflow_export.comparison.scales import magnitudes, output_scales
from mlflow_export.comparison.source import unvarying_outputs
from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx.add_normalization import embed_postprocess, embed_preprocess
from mlflow_export.graphs.onnx.find_normalization import ends_in_sigmoid
from mlflow_export.jobs.record import GraphRequest, Recording, SourceJob
from mlflow_export.normalization import postprocess as post
from mlflow_export.normalization.preprocess import Preprocess, pixel_scale, resolve, stretch
from mlflow_export.normalization.schema import RESIZING, STATISTICS
from mlflow_export.normalization.segmentation import Segmentation, plan_segmentation
from mlflow_export.records.manifest import DYNAMIC, Calling, Limit, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import dtype_name
from mlflow_export.samples.cases import USER_ORIGIN, Case, read_cases, write_cases
from mlflow_export.samples.edges import Edges, read_edges, write_edges
from mlflow_export.workers.record.asked_resizing import with_asked_resizing
from mlflow_export.workers.record.edges.noise import NoiseGauge, require_rows, weigh

_STEPS = ["layout", "color", "size", "scale", "mean", "std"]
_EXAMPLE_FILES = ("input_example.json", "serving_input_example.json")


@dataclass(frozen=True)
class _Embedding:
    """The graph and its recording, between steps."""

    model: ir.Model
    recording: Recording
    cases: list[Case]
    golden: list[Case]
    edges: Edges

    def noting(self, *warnings: str, in_graph: Sequence[str] = (), **fields: Any) -> _Embedding:
        metadata = self.recording.metadata
        if in_graph:
            steps = list(dict.fromkeys([*in_graph, *metadata.get("in_graph", ())]))
            fields["metadata"] = metadata | {"in_graph": steps}
        fields["warnings"] = (*self.recording.warnings, *warnings)
        return replace(self, recording=self.recording.model_copy(update=fields))


def build_in(
    model: ir.Model,
    recording: Recording,
    gauge: NoiseGauge,
    job: SourceJob,
    request: GraphRequest,
    folder: Path,
) -> tuple[ir.Model, Recording]:
    cases, golden = read_cases(recording.cases), read_cases(recording.golden)
    state = _Embedding(model, recording, cases, golden, read_edges(recording.cases))
    images = resolve(recording.metadata, recording.inputs)
    if "preprocess" in request.embed:
        state = _with_preprocess(state, gauge, request, folder)
    if "postprocess" in request.embed:
        state = _with_postprocess(state, job.normalization.method, images)
    write_cases(folder / "cases", state.cases)
    write_edges(folder / "cases", state.edges)
    write_cases(folder / "golden", state.golden)
    unvarying = unvarying_outputs(state.cases, recording.calling.batched)
    decisions = ("'label'", "'pred_label'", "'pred_mask'")  # their scores are compared too
    state = state.noting(
        *(text for text in unvarying if not any(name in text for name in decisions)),
        cases=folder / "cases",
        golden=folder / "golden",
    )
    return state.model, state.recording


def _with_preprocess(
    state: _Embedding, gauge: NoiseGauge, request: GraphRequest, folder: Path
) -> _Embedding:
    recording = state.recording
    plan, assumed = with_asked_resizing(_plan_preprocess(recording), recording.metadata, request)
    if plan.spec.dtype == "uint8" and not plan.channels_first and request.resize == "fast":
        return state.noting(
            "The model takes uint8 images already; no preprocessing was added, so they must have "
            "its own size and order of colours."
        )
    images = image_spec(plan, request)
    call = _Caller(gauge, recording, plan, DYNAMIC in images.shape[1:3])
    cases, golden = (
        [call.on_images(case, _as_images(case, plan, images)) for case in part]
        for part in (state.cases, state.golden)
    )
    if plan.size is not None and DYNAMIC in images.shape[1:3]:
        cases += _other_sizes(cases, plan, call)
    cases, golden = (weigh(part, call.on_images_gauge, exact=False)[0] for part in (cases, golden))
    require_rows(cases)
    edges = _edge_images(cases, state.edges, images, call)
    inputs = tuple(images if spec.name == images.name else spec for spec in recording.inputs)
    if recording.assets is not None:  # the example is no longer what the export takes
        shutil.copytree(recording.assets, folder / "assets", ignore=lambda *_: _EXAMPLE_FILES)
    calling = recording.calling
    if calling.adapter is not None:  # it would do the preprocessing again
        calling = Calling(batched=calling.batched, returns="dict")
    signature = _signature(recording)
    named = len(inputs) > 1 or '"name"' in signature["inputs"]
    signature["inputs"] = schema(inputs, named)
    if recording.calling.adapter is not None:
        signature["outputs"] = schema(recording.outputs, named=True)
    return _Embedding(
        embed_preprocess(state.model, plan, images), recording, cases, golden, edges
    ).noting(
        *assumed,
        *_unlike_images(state.cases, plan),
        in_graph=steps_applied(plan, images),
        inputs=inputs,
        rejected=tuple(limit for limit in recording.rejected if limit.input != images.name),
        limits=_on_images(recording.limits, plan),
        calling=calling,
        assets=None if recording.assets is None else folder / "assets",
        mlmodel={"signature": signature},
    )


def _on_images(limits: Sequence[Limit], plan: Preprocess) -> tuple[Limit, ...]:
    """Images have their channels last, and those that are resized may have any size."""
    axes: dict[int | None, int] = {0: 0}
    if plan.size is None:
        axes |= {2: 1, 3: 2} if plan.channels_first else {1: 1, 2: 2}
    return tuple(
        limit.model_copy(
            update={
                "axis": axes[limit.axis],
                "over_axis": axes.get(limit.over_axis),
                "times_axis": axes.get(limit.times_axis),
            }
        )
        if limit.input == plan.spec.name
        else limit
        for limit in limits
        if limit.input != plan.spec.name or limit.axis in axes
    )


def steps_applied(plan: Preprocess, images: TensorSpec) -> list[str]:
    """A graph that takes images of the model's own size has nothing to cut off."""
    if plan.training is not None:
        cuts = ["crop", "keep_aspect"] if plan.crop else []
        return [*_STEPS, *cuts, *["pad"] * (plan.pad is not None), *RESIZING]
    if plan.crop is None or plan.size in (None, images.shape[1:3]):
        return _STEPS
    return [*_STEPS, "crop", "keep_aspect"]


def _plan_preprocess(recording: Recording) -> Preprocess:
    if (plan := resolve(recording.metadata, recording.inputs)) is None:
        shapes = ", ".join(f"'{spec.name}' {spec.shape}" for spec in recording.inputs)
        raise UnsupportedError(
            f"embed=preprocess needs exactly one input of images, and the model takes {shapes}.\n"
            "Leave it out, or give `preprocess.layout` if the shape does not show the channels."
        )
    if pixel_scale(recording.metadata.get("preprocess", {})) is None and plan.spec.dtype != "uint8":
        raise UnsupportedError(
            "embed=preprocess needs 'preprocess.scale', or a mean and std, which neither the model "
            'nor its metadata has.\nGive them with --normalization: {"preprocess": {"scale": 255}}.'
        )
    return plan


def image_spec(plan: Preprocess, request: GraphRequest) -> TensorSpec:
    """Images of any size, unless the target compiles for one."""
    size: tuple[int, ...] = (DYNAMIC, DYNAMIC)
    if request.fixed_shapes is not None:
        size = plan.size or size
        if (shape := dict(request.fixed_shapes).get(plan.spec.name)) is not None:
            if len(shape) != 4 or shape[3] != plan.channels:
                raise UnsupportedError(
                    f"With embed=preprocess, '{plan.spec.name}' takes images, and {shape} is not "
                    f"their shape.\nGive `shapes` as BATCHxHEIGHTxWIDTHx{plan.channels}."
                )
            size = shape[1:3]
    shape = (plan.spec.shape[0], *size, plan.channels)
    return TensorSpec(name=plan.spec.name, dtype="uint8", shape=shape)


def _as_images(case: Case, plan: Preprocess, spec: TensorSpec) -> np.ndarray:
    images = plan.invert(case.inputs[spec.name])
    height, width = spec.shape[1:3]
    return images if height == DYNAMIC else _stretched(images, (height, width))


def _stretched(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return images if images.shape[1:3] == size else np.rint(stretch(images, size)).astype(np.uint8)


def _other_sizes(cases: Sequence[Case], plan: Preprocess, call: _Caller) -> Iterator[Case]:
    """A larger and a smaller image, of other proportions, to check the resizing on."""
    assert plan.size is not None
    height, width = plan.size
    case = max(cases, key=lambda case: (case.origin != USER_ORIGIN, case.rows))
    case = case.head(2) if call.recording.calling.batched else case
    sizes = (height * 3 // 2 + 1, width * 2 + 3), (height * 4 // 5 + 1, width // 2 + 1)
    for number, size in enumerate(sizes):
        renamed = replace(case, origin="rescaled", first_row=number * case.rows)
        yield call.on_images(renamed, _stretched(case.inputs[plan.spec.name], size))


def _edge_images(cases: Sequence[Case], edges: Edges, spec: TensorSpec, call: _Caller) -> Edges:
    """What is left of the edges once the input is uint8: black, white and plain images."""
    case = cases[0].head(1) if call.gauge.calls.by_row else cases[0]
    colours = [("zeros", 0), ("constant", 255), ("constant", np.arange(spec.shape[3]) * 100)]
    made = [
        call.on_images(
            replace(case, origin=kind, first_row=max(number - 1, 0)),
            np.full_like(case.inputs[spec.name], colour),
        )
        for number, (kind, colour) in enumerate(colours)
        if kind not in edges.skipped
    ]
    finite = [
        case
        for case in made
        if all(a.dtype.kind != "f" or np.isfinite(a).all() for a in case.outputs.values())
    ]
    kept = [case for case in call.on_images_gauge.measure(finite, output_scales(cases)) if case]
    tried, answered, counted = (Counter(c.origin for c in own) for own in (made, finite, kept))
    return Edges(kept, tried - counted, answered - counted, edges.skipped)


def _unlike_images(cases: Sequence[Case], plan: Preprocess) -> list[str]:
    """Real rows that no image could give are the one sign there is of wrong metadata."""
    for case in (case for case in cases if case.origin == USER_ORIGIN):
        tensor = case.inputs[plan.spec.name]
        nearest = (
            replace(plan, size=None, training=None).apply(plan.invert(tensor)).astype(np.float64)
        )
        if np.mean(np.abs(nearest - tensor) > 2 * plan.scale / min(plan.std)) > 0.01:
            return [
                "The samples hold values that no uint8 image gives under `preprocess`. "
                "Check its scale, mean and std."
            ]
    return []


@dataclass(frozen=True)
class _Caller:
    gauge: NoiseGauge
    recording: Recording
    plan: Preprocess
    takes_any_size: bool
    """The graph then computes the weights of its resizing, in the precision of its runtime."""

    @property
    def on_images_gauge(self) -> NoiseGauge:
        return replace(self.gauge, prepare=self._prepared)

    def on_images(self, case: Case, images: np.ndarray) -> Case:
        """`case` with `images` for its input, and the source's answer to them once prepared."""
        if self.plan.training is not None and self.takes_any_size:
            images = self.plan.training.without_ties(images)
        inputs = case.inputs | {self.plan.spec.name: images}
        try:
            outputs = self.gauge.calls.predict(self._prepared(inputs))
        except Exception as error:
            raise UnsupportedError(
                f"The model rejects images that are prepared as the metadata says "
                f"({summarize(error, 300)}).\nCheck `preprocess`, and its size above all."
            ) from error
        return replace(case, inputs=inputs, outputs=outputs, noise={})

    def _prepared(self, inputs: Tensors) -> Tensors:
        return inputs | {self.plan.spec.name: self.plan.apply(inputs[self.plan.spec.name])}


def _with_postprocess(
    state: _Embedding, method: str | None, images: Preprocess | None
) -> _Embedding:
    recording, metadata = state.recording, state.recording.metadata
    names = {spec.name for spec in recording.outputs}
    if "postprocess" in metadata.get("in_graph", ()) or {"label", "probabilities"} <= names:
        return state.noting("The model normalizes its outputs already; nothing was added to them.")
    if not (method or set(STATISTICS) & set(metadata) or post.class_scores(recording.outputs)):
        post.require_no_candidates(recording.outputs, images.size if images else None)
    if not recording.calling.batched:
        raise UnsupportedError(
            "embed=postprocess needs outputs with one row for each row of input, and this model's "
            "have none.\nLeave it out."
        )
    plan = _plan_postprocess(state, method, images)
    made = plan.apply(state.cases[0].outputs)
    kept = [s for s in recording.outputs if s.name not in (*plan.consumed, *made)]
    outputs = (*(_output_spec(n, array, plan, recording) for n, array in made.items()), *kept)
    cases, golden, edges = (
        [_processed(case, plan, [spec.name for spec in kept]) for case in part]
        for part in (state.cases, state.golden, state.edges.cases)
    )
    warnings = []
    if isinstance(plan, post.Anomaly) and plan.map and "pixel_threshold" not in metadata:
        warnings.append("There is no 'pixel_threshold', so 'image_threshold' decides the mask too.")
    mlmodel = dict(recording.mlmodel)
    if "signature" in mlmodel:
        mlmodel["signature"] = _signature(recording) | {"outputs": schema(outputs, named=True)}
    if recording.calling.adapter is not None:  # without it, the pyfunc takes the graph's tensors
        mlmodel = {}
    model = embed_postprocess(state.model, plan, outputs)
    return _Embedding(model, recording, cases, golden, replace(state.edges, cases=edges)).noting(
        *warnings,
        in_graph=[*metadata.get("in_graph", ()), "postprocess"],
        outputs=outputs,
        calling=Calling(returns="dict"),
        mlmodel=mlmodel,
    )


def _processed(case: Case, plan: post.Postprocess, kept: Sequence[str]) -> Case:
    """The noise of what the plan makes is how far it moves with the noise of what it is made of."""
    if not case.outputs:
        return case
    made, rng = plan.apply(case.outputs), np.random.default_rng(0)
    noise = {name: case.noise[name] for name in kept if name in case.noise}
    shifts = {name: own * rng.choice([-1, 1], own.shape) for name, own in case.noise.items()}
    moved = plan.apply(case.outputs | {n: case.outputs[n] + own for n, own in shifts.items()})
    for name, array in made.items():
        if case.noise and array.dtype.kind == "f":
            noise[name] = magnitudes(moved[name] - array).astype(array.dtype)
    basis = plan.basis(case.outputs) if isinstance(plan, Segmentation) else {}
    outputs = made | {name: case.outputs[name] for name in kept}
    return replace(case, outputs=outputs, noise=noise, basis=basis)


def _plan_postprocess(
    state: _Embedding, method: str | None, images: Preprocess | None
) -> post.Postprocess:
    metadata, outputs = state.recording.metadata, state.recording.outputs
    scores = post.class_scores(outputs)
    is_anomaly = method or not set(STATISTICS).isdisjoint(metadata)
    maps = plan_segmentation(outputs, images is None or images.channels_first)
    if maps is not None and not is_anomaly:
        return maps
    if scores is None or is_anomaly:
        return post.plan_anomaly(metadata, outputs, method)
    rows = np.concatenate([case.outputs[scores.name] for case in state.cases])
    sum_to_one = (rows >= 0).all() and are_probabilities(rows)
    needs_softmax = not (sum_to_one or ends_in_sigmoid(state.model.graph, scores.name))
    return post.Classification(scores, needs_softmax)


def _output_spec(
    name: str, like: np.ndarray, plan: post.Postprocess, recording: Recording
) -> TensorSpec:
    shape = (recording.inputs[0].shape[0], *like.shape[1:])
    if isinstance(plan, post.Anomaly) and plan.map and name in post.PIXEL_OUTPUTS:
        shape = plan.map.shape
    elif isinstance(plan, Segmentation):
        shape = plan.shape
    return TensorSpec(name=name, dtype=dtype_name(like), shape=shape)


def _signature(recording: Recording) -> dict[str, Any]:
    return {"inputs": "", "outputs": None, "params": None} | recording.mlmodel.get("signature", {})


def schema(specs: Sequence[TensorSpec], named: bool) -> str:
    """The loader chunks and pads, so the pyfunc takes any number of rows."""
    tensors = [
        types.TensorSpec(
            np.dtype(str if spec.dtype == "string" else spec.source_dtype or spec.dtype),
            (DYNAMIC, *spec.shape[1:]) if spec.shape else (),
            spec.name if named else None,
        )
        for spec in specs
    ]
    return str(types.Schema(tensors).to_json())
