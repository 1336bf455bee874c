"""Where a sentence-transformers model keeps its parts, in the library's two layouts."""

from __future__ import annotations

import copy
import importlib.util
from collections.abc import Iterable
from typing import Any

import torch

from mlflow_export.runtime.sentences import SCORES
from mlflow_export.sources.transformers import private

_IS_MODULAR = importlib.util.find_spec("sentence_transformers.sentence_transformer") is not None
if _IS_MODULAR:
    from sentence_transformers.sentence_transformer import modules
else:
    from sentence_transformers import models as modules

_OWN_WAY = "starts with the module {}, which prepares text in a way of its own"


def parts_of(model: Any) -> Parts:
    if _IS_MODULAR:
        return Parts(model)
    return _OlderEncoder(model) if isinstance(model, torch.nn.Sequential) else _OlderScorer(model)


class Parts:
    """Since release 5.4, both kinds of model are a sequence of modules."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def network(self) -> Any:
        return self.model[0].auto_model

    def obstacle(self) -> str | None:
        """What the model does that an export cannot follow."""
        if not self._starts_with_the_usual("preprocess"):
            return _OWN_WAY.format(type(self.model[0]).__name__)
        if "message" in (modalities := list(self.model[0].modality_config)):
            return "puts each text in a chat template"
        return None if modalities == ["text"] else "takes images or sound"

    def reading(self) -> dict[str, Any]:
        """The fields of `SentenceSettings` that say how a text becomes tokens."""
        own = self.model[0].processing_kwargs.get("text") or {}
        return {"tokenizing": {"truncation": True} | own, **self._prompts()}

    def features(self, item: Any, prompt: str) -> Any:
        return self.model.preprocess([item], prompt=prompt or None)

    def steps(self) -> Iterable[torch.nn.Module]:
        """Modules that a graph can hold, each from features to features."""
        activation = getattr(self.model, "activation_fn", None)
        return [_capturable(module) for module in self.model if module is not activation]

    def _prompts(self) -> dict[str, Any]:
        return {"prompts": self.model.prompts, "prompt_name": self.model.default_prompt_name}

    def _starts_with_the_usual(self, method: str) -> bool:
        first, usual = type(self.model[0]), modules.Transformer
        return issubclass(first, usual) and getattr(first, method) is getattr(usual, method)


class _OlderEncoder(Parts):
    def obstacle(self) -> str | None:
        is_usual = self._starts_with_the_usual("tokenize")
        return None if is_usual else _OWN_WAY.format(type(self.model[0]).__name__)

    def reading(self) -> dict[str, Any]:
        tokenizing = {"truncation": True, "max_length": self.model[0].max_seq_length}
        return {"tokenizing": tokenizing, "strips": True, **self._prompts()}

    def features(self, item: Any, prompt: str) -> Any:
        length = {"prompt_length": private.prompt_length(self.model, prompt)} if prompt else {}
        return self.model.tokenize([prompt + item]) | length

    def steps(self) -> Iterable[torch.nn.Module]:
        return [_OwnMask(), *self.model]


class _OlderScorer(Parts):
    @property
    def network(self) -> Any:
        return self.model.model

    def obstacle(self) -> str | None:
        return None

    def reading(self) -> dict[str, Any]:
        return {"tokenizing": {"truncation": True}, "prompts": {}, "prompt_name": None}

    def features(self, item: Any, prompt: str) -> Any:
        return self.model.tokenizer([item], truncation=True, return_tensors="pt")

    def steps(self) -> Iterable[torch.nn.Module]:
        return [_Logits(self.network)]


class _OwnMask(torch.nn.Module):
    """The older Pooling leaves out the prompt by writing into the mask, which is the caller's."""

    def forward(self, features: dict[str, Any]) -> dict[str, Any]:
        return {n: own.clone() if n == "attention_mask" else own for n, own in features.items()}


class _Logits(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: dict[str, Any]) -> dict[str, Any]:
        return {SCORES: self.network(**features, return_dict=True).logits}


def _capturable(module: torch.nn.Module) -> torch.nn.Module:
    """Pooling leaves out the prompt with a branch on the mask's values, which no graph can hold."""
    if isinstance(module, modules.Pooling):
        private.replace_prompt_masking(module := copy.copy(module), _without_prompt)
    return module


def _without_prompt(mask: torch.Tensor, prompt_length: int) -> torch.Tensor:
    return mask * (mask.cumsum(1) > prompt_length)
