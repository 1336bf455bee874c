"""Makes a captured `nn.TransformerEncoder` answer at padded positions as it does in inference."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def padding_as_in_inference(model: torch.nn.Module) -> Iterator[None]:
    """Where all padding is at the rows' ends, the encoder's fused path gives zeros for it.

    Capture sees only the plain path, which gives other values there, and so a model that goes on
    to average over all positions would be exported with other answers than its pyfunc's.
    """
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, torch.nn.TransformerEncoder) and _has_fused_path(module):
                stack.enter_context(module.register_forward_hook(_blank, with_kwargs=True))
        yield


@contextlib.contextmanager
def without_fused_attention() -> Iterator[None]:
    """The fused kernels of torch's attention layers have no translation."""
    if (backend := getattr(torch.backends, "mha", None)) is None:
        yield
        return
    before = backend.get_fastpath_enabled()
    backend.set_fastpath_enabled(False)
    try:
        yield
    finally:
        backend.set_fastpath_enabled(before)


@contextlib.contextmanager
def padding_alone_answered(model: torch.nn.Module) -> Iterator[None]:
    """The fused path raises if a whole batch is padding, though it answers such a row among others.

    Here the row gets that answer alone too, so that no answer depends on how rows are batched.
    """
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, torch.nn.TransformerEncoder) and _has_fused_path(module):
                vars(module)["forward"] = functools.partial(_blank_if_all_padding, module)
                stack.callback(vars(module).pop, "forward")
        yield


def _blank_if_all_padding(
    encoder: torch.nn.TransformerEncoder,
    src: torch.Tensor,
    mask: torch.Tensor | None = None,
    src_key_padding_mask: torch.Tensor | None = None,
    is_causal: bool | None = None,
) -> Any:
    padding = src_key_padding_mask
    if mask is None and padding is not None and src.ndim == 3 and padding.to(torch.bool).all():
        blank = torch.zeros_like(src)
        return blank if encoder.norm is None else encoder.norm(blank)
    return torch.nn.TransformerEncoder.forward(encoder, src, mask, padding, is_causal)


def _has_fused_path(encoder: torch.nn.TransformerEncoder) -> bool:
    return (
        getattr(encoder, "use_nested_tensor", False)
        and type(encoder).forward is torch.nn.TransformerEncoder.forward
    )


def _blank(
    encoder: torch.nn.TransformerEncoder, arguments: Any, keywords: Any, output: torch.Tensor
) -> torch.Tensor:
    given = inspect.signature(encoder.forward).bind(*arguments, **keywords).arguments
    mask = given.get("src_key_padding_mask")
    if mask is None or given.get("mask") is not None or output.ndim != 3:
        return output
    padded = mask.to(torch.bool)
    after_padding = padded.to(torch.int32).cumsum(1) > 0
    at_ends = (after_padding != padded).to(torch.int32).sum() == 0
    blank = output.new_zeros(output.shape[-1])
    if encoder.norm is not None:
        blank = encoder.norm(blank)
    return torch.where((padded & at_ends).unsqueeze(-1), blank, output)
