"""Chooses a few calls of each operator in `op_db`, the list that torch tests itself with."""

from __future__ import annotations

import copy
import gc
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.testing._internal import common_methods_invocations as invocations
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput, UnaryUfuncInfo
from torch.utils import _pytree

from benchmarks.sweep.probes import NON_FINITE
from benchmarks.sweep.pytorch.calls import Call

_CALLS = {torch.float32: 3, torch.int64: 1}
_MOST_VALUES = 4000
_ELEMENTS = 96
_CARRIED = ("float32", "float64", "float16", "int8", "int16", "int32", "int64", "uint8", "bool")
_UNINITIALIZED = ("empty", "new_empty", "resize_")
_ANY_OF_A_TIE = {"argsort", "kthvalue", "median", "mode", "nanmedian", "sort", "topk"}
_CASTS = {"byte", "char", "int", "long", "short"}


def operators() -> dict[str, Any]:
    # Its seeding would hide which operators are random.
    invocations.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)
    _read_translations_once()
    gc.freeze()
    return {i.full_name.replace("nn.functional.", "F."): i for i in invocations.op_db}


def _read_translations_once() -> None:
    """Each export would parse them again, which takes longer than converting an operator."""
    registry = ONNXRegistry.from_torchlib()

    def fresh(opset_version: int) -> ONNXRegistry:
        own = copy.copy(registry)
        own.functions = {target: list(found) for target, found in registry.functions.items()}
        return own

    ONNXRegistry.from_torchlib = staticmethod(fresh)


def calls_of(name: str, info: Any) -> list[Call]:
    """None for an operator that is random, takes no tensor, or gives no dense real tensor."""
    if name.startswith(_UNINITIALIZED):
        return []
    calls: list[Call] = []
    types = [dtype for dtype in _CALLS if dtype in info.supported_dtypes("cpu")]
    for dtype in types:
        torch.manual_seed(0)
        found = (_call(name, info, sample) for sample in _samples(info, dtype))
        usable = list({c.text: c for c in found if c is not None}.values())
        count = min(len(usable), _CALLS[dtype] + isinstance(info, BinaryUfuncInfo))
        places = np.linspace(len(usable) - 1, 0, count).round().astype(int)
        calls += [usable[place] for place in places]
    return calls


def _samples(info: Any, dtype: torch.dtype) -> Iterator[SampleInput]:
    """An elementwise operator's own samples are small, and vary only in shape."""
    samples = list(itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), 200))
    if not isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo):
        yield from samples
        return
    for sample in (s for s in samples if torch.is_tensor(s.input) and s.input.numel() > 1):
        shape, arguments = sample.input.shape, sample.args
        if isinstance(info, UnaryUfuncInfo) and tensors_among([arguments, sample.kwargs]):
            yield sample
        elif isinstance(info, UnaryUfuncInfo):
            yield SampleInput(_stretched(sample.input), args=arguments, kwargs=sample.kwargs)
        elif getattr(arguments[0], "shape", None) == shape:
            x, y = _stretched(sample.input), _stretched(arguments[0])
            yield SampleInput(x, args=(y, *arguments[1:]), kwargs=sample.kwargs)
            yield SampleInput(x, args=(7, *arguments[1:]), kwargs=sample.kwargs)


def tensors_among(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(values) if torch.is_tensor(leaf)]


def _stretched(tensor: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.resize(tensor.numpy(), (2, _ELEMENTS // 2)))


def _call(name: str, info: Any, sample: SampleInput) -> Call | None:
    """Floats of another shape than the first are weights, and stay constants of the graph."""
    leaves, structure = _pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = {place: leaf for place, leaf in enumerate(leaves) if torch.is_tensor(leaf)}
    if not tensors or not all(_fits(tensor) for tensor in tensors.values()):
        return None
    if (first := next(iter(tensors.values()))).numel() < 2:
        return None
    fed = [p for p, t in tensors.items() if t.shape == first.shape or not t.is_floating_point()]
    weights = {p: t.detach().contiguous() for p, t in tensors.items() if p not in fed}

    def function(*given: torch.Tensor) -> Any:
        wide = given[0].dtype == torch.float64
        filled = {p: t.double() if wide else t for p, t in weights.items()}
        filled |= dict(zip(fed, given, strict=True))
        arguments, keywords = _pytree.tree_unflatten(
            [filled.get(place, leaf) for place, leaf in enumerate(leaves)], structure
        )
        return info.op(*arguments, **keywords)

    alike = first.is_floating_point() or isinstance(info, BinaryUfuncInfo)
    shown = [f"{t.dtype}{list(t.shape)}"[6:] if torch.is_tensor(t) else t for t in leaves]
    call = Call(
        name,
        function,
        [tensors[place].detach().contiguous() for place in fed],
        [n for n, p in enumerate(fed) if n == 0 or (alike and tensors[p].dtype == first.dtype)],
        str(_pytree.tree_unflatten(shown, structure)),
        lambda kind, inputs, output: _unspecified(info.name, kind, inputs, output),
        sums_everything=name.startswith(("fft.", "stft")),
    )
    return call if _is_repeatable(call) else None


def _fits(tensor: torch.Tensor) -> bool:
    carried = str(tensor.dtype).removeprefix("torch.") in _CARRIED
    return carried and tensor.layout == torch.strided and 0 < tensor.numel() <= _MOST_VALUES


def _is_repeatable(call: Call) -> bool:
    before = torch.get_rng_state()
    try:
        answer = tensors_among(call.function(*(tensor.clone() for tensor in call.tensors)))
    except Exception:
        return False
    return bool(answer) and all(map(_fits, answer)) and before.equal(torch.get_rng_state())


def _unspecified(name: str, kind: str, inputs: Sequence[np.ndarray], output: np.ndarray) -> Any:
    if name in _CASTS:
        return np.trunc(inputs[0]) != output
    if name.startswith("bitwise_") and name.endswith("_shift") and len(inputs) > 1:
        return (inputs[1] < 0) | (inputs[1] > 63)
    if name in ("searchsorted", "bucketize") and kind != "ordinary":
        return name == "searchsorted" or kind == NON_FINITE  # the former's first must be sorted
    repeats = np.unique(inputs[0]).size < inputs[0].size
    return name in _ANY_OF_A_TIE and repeats and output.dtype == np.int64
