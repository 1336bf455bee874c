"""Loads a logged torch model, and reads its tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow.pytorch
import numpy as np
import torch

from mlflow_export.sources.torch import private
from mlflow_export.sources.torch.network import to_array


@dataclass(frozen=True)
class Loaded:
    module: torch.nn.Module
    program: torch.export.ExportedProgram | None
    """What `module` was made from, for a model saved as pt2."""

    def state(self) -> dict[str, np.ndarray]:
        """Parameters, buffers and tensor attributes, as views of the model's own memory."""
        return {
            name: to_array(tensor)
            for name, tensor in self._attributes()
            if isinstance(tensor, torch.Tensor)
            and tensor.layout == torch.strided
            and not (tensor.is_quantized or tensor.is_meta or torch.nn.parameter.is_lazy(tensor))
        }

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        if self.program is not None:
            yield from self.program.state_dict.items()
            yield from self.program.constants.items()
            return
        yield from self.module.named_parameters(remove_duplicate=False)
        yield from self.module.named_buffers(remove_duplicate=False)
        for path, module in self.module.named_modules(remove_duplicate=False):
            for name, value in vars(module).items():
                yield f"{path}.{name}" if path else name, value


def load(folder: Path) -> Loaded:
    """Load through MLflow, so that its switches against pickles and model code apply.

    MLflow drops a pt2 file's program and returns a module made from it. The program is kept on
    the way, because to load or capture it again costs as much time and memory as the first time.
    """
    if next(folder.glob("*/model.pt2"), None) is None:
        module = mlflow.pytorch.load_model(str(folder), map_location="cpu", weights_only=False)
        return Loaded(unwrapped(module).eval(), None)
    with private.programs_loaded() as programs:
        module = mlflow.pytorch.load_model(str(folder))
    return Loaded(module, programs[-1])


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Take off `torch.compile` and `DataParallel`, which change no answer and defeat capture."""
    if isinstance(module, torch.nn.DataParallel):
        return unwrapped(module.module)
    if (inner := private.uncompiled(module)) is not None:
        return unwrapped(inner)
    return module
