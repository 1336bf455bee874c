"""Loads a pipeline, and gives its network the outputs that a graph has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import mlflow.transformers
import torch

from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.torch.network import to_array
from mlflow_export.sources.transformers import private
from mlflow_export.sources.transformers.settings import default_params

Naming = Callable[[Any], dict[str, torch.Tensor]]
"""From a model's answer to the graph's outputs."""


class Pipeline:
    def __init__(self, folder: Path, logged: Any, warnings: list[str], whole: bool = True) -> None:
        """Unless `whole`, only the model and its tokenizer are loaded."""
        self.pyfunc: Any = None
        self.raw: Any = None
        if not whole:
            parts = mlflow.transformers.load_model(str(folder), return_type="components")
        else:
            if "python_function" in logged.flavors:
                self.pyfunc = mlflow.pyfunc.load_model(str(folder))
                self.raw = self.pyfunc.get_raw_model()
            else:
                self.raw = mlflow.transformers.load_model(str(folder))
            parts = vars(self.raw)
        self.model, self.tokenizer = in_float32(parts["model"], warnings), parts["tokenizer"]
        config = logged.flavors.get("python_function", {}).get("config") or {}
        self.options: dict[str, Any] = config | default_params(logged)

    @property
    def labels(self) -> tuple[str, ...]:
        config = self.model.config
        return tuple(str(config.id2label[index]) for index in range(config.num_labels))

    def prepare(self, item: Any) -> Tensors:
        """The row that the pipeline makes of an item: the first, if it reads in windows."""
        prepared = self.raw.preprocess(
            item, **private.preprocessing_options(self.raw, self.options)
        )
        return first_row(next(prepared) if isinstance(prepared, Iterator) else prepared, self.model)


def in_float32(model: Any, warnings: list[str]) -> Any:
    if model.dtype != torch.float32:
        warnings.append(f"The model's {model.dtype} weights were widened to float32.")
    return model.float().eval()


def first_row(prepared: Mapping[str, Any], model: torch.nn.Module) -> Tensors:
    taken = inspect.signature(model.forward).parameters
    return {name: to_array(tensor[0]) for name, tensor in prepared.items() if name in taken}


class Head(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: Sequence[str], naming: Naming) -> None:
        super().__init__()
        self.model = model
        self._names, self._naming = names, naming
        caches = "use_cache" in inspect.signature(model.forward).parameters
        self._constants = {"use_cache": False} if caches else {}

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        inputs = dict(zip(self._names, tensors, strict=True))
        return self._naming(self.model(**inputs, **self._constants))


def scoring_function(config: Any) -> str:
    if config.problem_type == "regression":
        return "none"
    independent = config.problem_type == "multi_label_classification" or config.num_labels == 1
    return "sigmoid" if independent else "softmax"


def classes(function: str) -> Naming:
    def naming(answer: Any) -> dict[str, torch.Tensor]:
        logits = answer[0]
        if function == "none":
            return {"logits": logits}
        scores = logits.softmax(-1) if function == "softmax" else logits.sigmoid()
        return {"label": logits.argmax(-1), "probabilities": scores, "logits": logits}

    return naming
