"""Each test fails when a new torch drops or changes a private name that we use."""

import pkgutil

import pytest
import torch
from torch import nn

from mlflow_export.sources.torch import private
from mlflow_export.sources.torch.formulas import FORMULAS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [
        "torch.fx.experimental._config:backed_size_oblivious",
        "torch.nn.modules.transformer:_detect_is_causal_mask",
        "torch._decomp:decomposition_table",
        "torch.onnx.symbolic_helper:_parse_arg",
        "torch.onnx.symbolic_helper:_get_tensor_sizes",
        "torch.onnx._internal.torchscript_exporter.symbolic_helper:cast_pytorch_to_onnx",
        "torch.onnx._internal.torchscript_exporter.registration:registry.get_function_group",
        "onnxscript.rewriter:_DEFAULT_REWRITE_RULES",
        "torch:_VF._pack_padded_sequence",
        "torch:ops.aten._adaptive_avg_pool2d",
        "torch:ops.aten._adaptive_avg_pool3d",
    ],
)
def test_torch_still_has(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("name", [name for name in FORMULAS if name.startswith("_")])
def test_torch_still_has_the_operator(name):
    assert pkgutil.resolve_name(f"torch:ops.aten.{name}") is not None


def test_a_packed_length_past_the_steps_raises():
    with private.packed_lengths_checked(), pytest.raises(ValueError, match="number of steps"):
        nn.utils.rnn.pack_padded_sequence(torch.ones(3, 1), [4])


def test_a_loaded_program_is_kept_and_still_lists_its_guards(tmp_path):
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2),)), tmp_path / "relu.pt2")
    with private.programs_loaded() as programs:
        loaded = torch.export.load(tmp_path / "relu.pt2")
    assert programs == [loaded]
    assert isinstance(loaded._guards_code, list)


def test_a_compiled_module_still_holds_the_original():
    module = nn.Linear(1, 1)
    assert private.uncompiled(torch.compile(module, backend="eager")) is module
    assert private.uncompiled(module) is None
