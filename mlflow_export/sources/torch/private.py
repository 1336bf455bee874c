"""Every use of a name that torch or onnxscript keeps private, and every patch of them.

A model's own environment may hold an older torch, so each name is looked up when it is used.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch


def sizes_that_may_be_one() -> contextlib.AbstractContextManager[Any]:
    """Without this setting a captured graph may rely on no dynamic size ever being 1."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)


def causal_masks_unread() -> contextlib.AbstractContextManager[Any]:
    """A transformer reads its mask's values to choose a faster kernel, which stops capture."""

    def as_told(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        return is_causal is True

    return mock.patch("torch.nn.modules.transformer._detect_is_causal_mask", as_told, create=True)


@contextlib.contextmanager
def recurrent_operators_as(
    operators: Iterable[Any], stand_in: Callable[..., Any]
) -> Iterator[None]:
    """Have capture call `stand_in` for these."""
    from torch._decomp import decomposition_table

    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    with contextlib.ExitStack() as stack:
        for operator in operators:
            stack.enter_context(_entry(decomposition_table, operator, stand_in))
            stack.enter_context(_entry(operator.py_kernels, composite, stand_in))
        yield


@contextlib.contextmanager
def _entry(table: dict[Any, Any], key: Any, value: Any) -> Iterator[None]:
    """Unlike `mock.patch.dict`, this keeps what torch adds to the table meanwhile."""
    before = {key: table[key]} if key in table else {}
    table[key] = value
    try:
        yield
    finally:
        table.pop(key, None)
        table.update(before)


def own_translations_first() -> contextlib.AbstractContextManager[Any]:
    """torch 2.9 chooses a translation by its annotations, and so passes over ours for its own."""
    from torch.onnx._internal.exporter import _dispatching

    if (choose := getattr(_dispatching, "get_matching_overload", None)) is None:
        return contextlib.nullcontext()

    def ours(node: Any, overloads: Any) -> Any:
        first = overloads[0]
        return (first.onnx_function, "custom") if first.is_custom else choose(node, overloads)

    return mock.patch.object(_dispatching, "get_matching_overload", ours)


@contextlib.contextmanager
def programs_loaded() -> Iterator[list[torch.export.ExportedProgram]]:
    """Collect what `torch.export.load` returns, without its guards on the memory layout.

    With them, a program saved from a sliced or transposed example rejects dense arrays.
    """
    programs: list[torch.export.ExportedProgram] = []
    load = torch.export.load

    def keep(*arguments: Any, **keywords: Any) -> torch.export.ExportedProgram:
        programs.append(program := load(*arguments, **keywords))
        if guards := getattr(program, "_guards_code", None):
            guards[:] = [g for g in guards if ".stride()" not in g and ".storage_offset()" not in g]
        return program

    with mock.patch.object(torch.export, "load", keep):
        yield programs


def without_input_guards() -> contextlib.AbstractContextManager[Any]:
    """torch 2.9 cannot run its own guards on `*args`. Our limits come from the shapes instead."""
    from torch.export import _unlift

    make = getattr(_unlift, "_convert_guards_code_to_fn", None)
    if make is None or torch.__version__ >= "2.13":
        return contextlib.nullcontext()
    return mock.patch.object(_unlift, make.__name__, lambda code, *rest: make([], *rest))


def uncompiled(module: torch.nn.Module) -> torch.nn.Module | None:
    """The module that `torch.compile` was given, if `module` is its result."""
    return module._orig_mod if type(module).__name__ == "OptimizedModule" else None


def adaptive_average_pools() -> tuple[Any, ...]:
    """The operators that `adaptive_avg_pool2d` and its kin become before they are translated."""
    aten = torch.ops.aten
    return aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default


def scripted_integers(value: Any) -> list[int]:
    """The constant list of integers that a value in a TorchScript graph holds."""
    from torch.onnx import symbolic_helper

    return list(symbolic_helper._parse_arg(value, "is"))


def scripted_shape(value: Any) -> list[int | None] | None:
    from torch.onnx import symbolic_helper

    shape: list[int | None] | None = symbolic_helper._get_tensor_sizes(value)
    return shape


def scripted_type(value: Any) -> int | None:
    """ONNX's number for the type of a tensor in a TorchScript graph, where that is known."""
    kind = value.type()
    if not isinstance(kind, torch.TensorType) or (name := kind.scalarType()) is None:
        return None
    try:
        from torch.onnx._internal.torchscript_exporter.symbolic_helper import cast_pytorch_to_onnx
    except ImportError:  # before torch 2.9
        from torch.onnx.symbolic_helper import cast_pytorch_to_onnx
    return int(cast_pytorch_to_onnx[name])


def scripted_translation(operator: str, opset: int) -> Callable[..., Any] | None:
    """The TorchScript exporter's own translation of an `aten` operator."""
    try:
        from torch.onnx._internal.torchscript_exporter.registration import registry
    except ImportError:  # before torch 2.9
        from torch.onnx._internal.registration import registry
    group = registry.get_function_group(f"aten::{operator}")
    found: Callable[..., Any] | None = group and group.get(opset)
    return found


def optimizer_rules(rules: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    """Have onnxscript's optimizer apply these rewrite rules in place of its own."""
    return mock.patch("onnxscript.rewriter._DEFAULT_REWRITE_RULES", tuple(rules))


def numbers_cast_from_float64() -> contextlib.AbstractContextManager[Any]:
    """The exporter makes a Python number a float32 before it casts it, even to float64."""
    from torch.onnx._internal.exporter import _building

    convert = _building._process_python_constants

    def exact(signature: Any, inputs: dict[str, Any], types: Any, made: Any, opset: Any) -> Any:
        if signature.name in ("Cast", "CastLike") and isinstance(inputs["input"], float):
            inputs["input"] = opset.Constant(value=ir.tensor(inputs["input"], ir.DataType.DOUBLE))
        return convert(signature, inputs, types, made, opset)

    return mock.patch.object(_building, "_process_python_constants", exact)


def packed_lengths_checked() -> contextlib.AbstractContextManager[Any]:
    """torch allocates by a packed sequence's length unchecked: 16 GB for a length of 2^31."""
    pack = torch._pack_padded_sequence

    def checked(steps: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Any:
        if (lengths > steps.shape[int(batch_first)]).any():
            raise ValueError("A packed sequence's length is greater than its number of steps.")
        return pack(steps, lengths, batch_first)

    return mock.patch.object(torch._VF, "_pack_padded_sequence", checked)


def module_of_method(method: Any) -> torch.nn.Module:
    """The TorchScript module that has `method`."""
    from torch.jit._recursive import wrap_cpp_module

    module: torch.nn.Module = wrap_cpp_module(method.owner)
    return module


def untranslated_operators(
    program: torch.export.ExportedProgram, translations: dict[Any, Any], opset: int
) -> list[str]:
    """Those, such as `aten.erfinv`, that the exporter is left with and has no function for."""
    from torch.onnx._internal.exporter import _core, _dispatching, _registration

    registry = _registration.ONNXRegistry.from_torchlib(opset_version=opset)
    for operator, function in translations.items():
        registry.register_op(operator, function, is_complex=False)
    decomposed = _core._prepare_exported_program_for_export(program, registry=registry)
    return [
        str(node.target.overloadpacket)
        for module in decomposed.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and _dispatching.dispatch(node, registry)[0] is None
    ]
