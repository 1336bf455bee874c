"""Models of MLflow's `sentence_transformers` flavor: embedding models and cross-encoders."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import torch
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from sentence_transformers import CrossEncoder

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.sentences import (
    FINISHING_OPTIONS,
    SCORES,
    prompt_of,
)
from mlflow_export.runtime.tokens import EMBEDDING, PLAIN_EMBEDDING
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.transformers.pipelines import first_row, in_float32
from mlflow_export.sources.transformers.sentence_parts import Parts, parts_of
from mlflow_export.sources.transformers.settings import SentenceSettings, default_params
from mlflow_export.sources.transformers.text import TextAdapter
from mlflow_export.system import switches

_MODEL_FOLDER = "model.sentence_transformer"
_ONLY_VALUES = {"output_value": EMBEDDING, "precision": "float32", "convert_to_tensor": False}


def open_model(folder: Path, logged: Any, options: SourceOptions) -> Adapter:
    kind = _kind(folder / _MODEL_FOLDER)
    if kind not in ("SentenceTransformer", "CrossEncoder"):
        raise UnsupportedError(
            f"The model is a {kind}, and only a SentenceTransformer or a CrossEncoder can be "
            "exported.\nTo export its network alone, log that with mlflow.pytorch."
        )
    return (PairAdapter if kind == "CrossEncoder" else EmbeddingAdapter)(folder, logged, options)


def _kind(saved: Path) -> str:
    """MLflow loads every kind as a SentenceTransformer, with a pooling in place of its head."""

    def read(name: str) -> dict[str, Any]:
        return json.loads((saved / name).read_text("utf-8")) if (saved / name).exists() else {}

    if kind := read("config_sentence_transformers.json").get("model_type"):
        return str(kind)
    return "SentenceTransformer" if (saved / "modules.json").exists() else "CrossEncoder"


class _Modules(torch.nn.Module):
    """Runs a model's modules on token ids."""

    def __init__(self, parts: Parts, names: Sequence[str], constants: dict[str, Any]) -> None:
        super().__init__()
        self.steps = torch.nn.Sequential(*parts.steps())
        self._names, self._constants = names, constants

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.steps(dict(zip(self._names, tensors, strict=True)) | self._constants)


class _Embedding(torch.nn.Module):
    def __init__(self, modules: _Modules, settings: SentenceSettings) -> None:
        super().__init__()
        self.model = modules
        self._size = settings.options.get("truncate_dim") or settings.truncate_dim
        self._normalizes = settings.options.get("normalize_embeddings")
        self._may_change = not FINISHING_OPTIONS.isdisjoint(settings.options)

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        plain = finished = self.model(*tensors)[EMBEDDING]
        if self._size and self._size < plain.shape[1]:
            finished = finished[:, : self._size]
        if self._normalizes:
            finished = torch.nn.functional.normalize(finished, dim=1)
        if self._may_change and finished is not plain:
            return {EMBEDDING: finished, PLAIN_EMBEDDING: plain}
        return {EMBEDDING: finished}


class _Scores(torch.nn.Module):
    def __init__(self, modules: _Modules, model: Any, softmax: bool) -> None:
        super().__init__()
        self.model, self.activation = modules, model.activation_fn
        self._single, self._softmax = model.num_labels == 1, softmax

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        scores = self.activation(self.model(*tensors)[SCORES])
        if self._single:
            return {SCORES: scores.reshape(-1)}
        return {SCORES: scores.softmax(1) if self._softmax else scores}


class _SentenceAdapter(TextAdapter):
    def describe(self, model: Any, task: str, **more: Any) -> SentenceSettings:
        self.model, self.parts = model.eval(), parts_of(model)
        if reason := self.parts.obstacle():
            raise UnsupportedError(
                f"The model {reason}. An export can follow only a Transformer module that takes "
                "plain text.\nTo export its network alone, log that with mlflow.pytorch."
            )
        in_float32(self.parts.network, self.warnings)
        model.float()
        settings = SentenceSettings(
            task=task,
            options=default_params(self.logged),
            **self.parts.reading(),
            **more,
        )
        for name, usual in _ONLY_VALUES.items():
            if (given := settings.options.get(name, usual)) != usual:
                raise UnsupportedError(
                    f"The signature has {name}={given!r}, and an export answers only for "
                    f"{usual!r}.\nLog the model with that default."
                )
        self._prompt = prompt_of(settings.model_dump(), settings.options)
        return settings

    def as_the_source_does(self, item: Any) -> Tensors:
        return first_row(self._features(item), self.parts.network)

    def modules_of(self, names: Sequence[str]) -> _Modules:
        """What is no input, such as the prompt's length, is the same for every text."""
        features = self._features(self.items[0]).items()
        constants = {name: own for name, own in features if not isinstance(own, torch.Tensor)}
        return _Modules(self.parts, names, constants)

    def _features(self, item: Any) -> Any:
        return self.parts.features(item, self._prompt)


class EmbeddingAdapter(_SentenceAdapter):
    pyfunc_class = "sentences:Embeddings"

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        pyfunc = mlflow.pyfunc.load_model(str(folder))
        model = pyfunc.get_raw_model()
        settings = self.describe(
            model,
            "sentence-embedding",
            openai_style="task" in (logged.flavors["python_function"].get("config") or {}),
            truncate_dim=model.truncate_dim,
            skips_prompt=any(not getattr(module, "include_prompt", True) for module in model),
        )
        self.set_up_text(
            settings,
            pyfunc.predict,
            self.parts.network,
            model.tokenizer,
            lambda names: _Embedding(self.modules_of(names), settings),
        )


class PairAdapter(_SentenceAdapter):
    pyfunc_class = "sentences:PairScores"
    pairs = "always"
    columns = ("0", "1")

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        model = CrossEncoder(
            str(folder / _MODEL_FOLDER),
            device="cpu",
            local_files_only=True,
            trust_remote_code=switches.allows(switches.CODE),
        )
        self.warnings.append(
            "The model is a CrossEncoder, whose head MLflow's own pyfunc drops. The export takes "
            "pairs of texts, and answers as CrossEncoder.predict does."
        )
        if len(getattr(logged.get_input_schema(), "inputs", ())) != 2:
            pair = Schema([ColSpec("string"), ColSpec("string")])
            logged.signature = ModelSignature(pair, params=logged.get_params_schema())
        settings = self.describe(model, "pair-scoring")
        softmax = bool(settings.options.get("apply_softmax"))

        def predict(pairs: Any) -> Any:
            return model.predict(pairs.to_numpy().tolist(), **settings.options)

        self.set_up_text(
            settings,
            predict,
            self.parts.network,
            model.tokenizer,
            lambda names: _Scores(self.modules_of(names), model, softmax),
        )
