"""The pipelines that take text: classification, embeddings, entities and answers."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import transformers
from packaging.version import Version

from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.calls import Call
from mlflow_export.samples.read import read_samples
from mlflow_export.sources.transformers.adapter import text_columns
from mlflow_export.sources.transformers.pipelines import (
    Head,
    Naming,
    Pipeline,
    classes,
    first_row,
    scoring_function,
)
from mlflow_export.sources.transformers.settings import EntitySettings, QuestionSettings, Settings
from mlflow_export.sources.transformers.text import TextAdapter

_PAIR = ("text", "text_pair")


class _TextPipeline(TextAdapter):
    has_pipeline = True

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self.pipeline = own = Pipeline(folder, logged, self.warnings, self.has_pipeline)
        self.settings, naming = self.describe(own)
        self.set_up_text(
            self.settings,
            self.source_predict if own.pyfunc else None,
            own.model,
            own.tokenizer,
            lambda names: Head(own.model, names, naming),
        )

    @abstractmethod
    def describe(self, pipeline: Pipeline) -> tuple[Settings, Naming]: ...

    def as_the_source_does(self, item: Any) -> Tensors:
        return self.pipeline.prepare(item)

    def source_predict(self, data: pd.DataFrame) -> Any:
        return self.pipeline.pyfunc.predict(data)


class ClassAdapter(_TextPipeline):
    pyfunc_class = "transformers_adapter:TextClasses"
    pairs = "optional"

    def describe(self, pipeline: Pipeline) -> tuple[Settings, Naming]:
        function = scoring_function(pipeline.model.config)
        settings = Settings(
            task="text-classification",
            options=pipeline.options,
            labels=pipeline.labels,
            function=function,
        )
        return settings, classes(function)

    def as_the_source_does(self, item: Any) -> Tensors:
        return self.pipeline.prepare(_as_record(item) if isinstance(item, tuple) else item)

    def sample_inputs(self, inputs: tuple[TensorSpec, ...], path: Path) -> tuple[TensorSpec, ...]:
        """A reranker's signature is often the usual one, of a single text."""
        with contextlib.suppress(UsageError):
            if set(_PAIR) <= set(getattr(read_samples(path, None), "columns", ())):
                return text_columns(_PAIR)
        return inputs

    def as_call(self, items: Sequence[Any]) -> Call:
        schema = self.logged.get_input_schema()
        if schema is None or set(schema.input_names()) == set(_PAIR):
            return Call(_PAIR, [item if isinstance(item, tuple) else (item, "") for item in items])
        return super().as_call([repr(_as_record(i)) if isinstance(i, tuple) else i for i in items])


class FeatureAdapter(_TextPipeline):
    pyfunc_class = "transformers_adapter:TokenVectors"

    def describe(self, pipeline: Pipeline) -> tuple[Settings, Naming]:
        settings = Settings(
            task="feature-extraction",
            options=pipeline.options,
            openai_style=self.logged.flavors["transformers"].get("inference_task") is not None,
            prompt_template=(self.logged.metadata or {}).get("prompt_template"),
        )
        return settings, lambda answer: {"last_hidden_state": answer[0]}

    def as_the_source_does(self, item: Any) -> Tensors:
        template = self.settings.prompt_template
        return self.pipeline.prepare(template.format(prompt=item) if template else item)


class EntityAdapter(_TextPipeline):
    pyfunc_class = "entities:Entities"

    def describe(self, pipeline: Pipeline) -> tuple[Settings, Naming]:
        _require_offsets(pipeline.tokenizer)
        for name in ("is_split_into_words", "offset_mapping"):
            if pipeline.options.get(name):
                raise UnsupportedError(
                    f"The model was logged with {name}, and an export takes whole texts only.\n"
                    "Log it without that setting."
                )
        settings = EntitySettings(
            task="token-classification",
            options=pipeline.options,
            labels=pipeline.labels,
            unknown_id=pipeline.tokenizer.unk_token_id,
        )
        return settings, classes("softmax")

    def source_predict(self, data: pd.DataFrame) -> Any:
        try:
            return super().source_predict(data)
        except IndexError:  # MLflow raises for a text without an entity
            found = self.pipeline.raw(data.iloc[:, 0].tolist(), **self.pipeline.options)
        return [",".join(e.get("entity_group", e.get("entity")) for e in own) for own in found]


class QuestionAdapter(_TextPipeline):
    pyfunc_class = "questions:Answers"
    pairs = "always"
    columns = ("question", "context")
    has_pipeline = hasattr(transformers, "QuestionAnsweringPipeline")

    def describe(self, pipeline: Pipeline) -> tuple[Settings, Naming]:
        _require_offsets(pipeline.tokenizer)
        if pipeline.tokenizer.padding_side != "right":
            raise UnsupportedError(
                "The tokenizer pads on the left, so the pipeline puts the context before the "
                "question, which an export does not.\nUse a model that takes the question first."
            )
        if not self.has_pipeline:
            self.warnings.append(
                f"transformers {transformers.__version__} has no question-answering pipeline, so "
                "the source's pyfunc does not load. The graph was checked against the model; "
                "answers are chosen by that pipeline's rules, but were not compared with its own."
            )
        logged_with = self.logged.flavors["transformers"]["transformers_version"]
        version = Version(transformers.__version__ if self.has_pipeline else logged_with).release
        settings = QuestionSettings(
            task="question-answering",
            options=pipeline.options,
            cls_id=pipeline.tokenizer.cls_token_id,
            adds_equal_answers=version >= (4, 53),
            spare_spans=version >= (4, 54),
        )
        return settings, lambda answer: {"start_logits": answer[0], "end_logits": answer[1]}

    def as_the_source_does(self, item: Any) -> Tensors:
        """Its first window."""
        tokenizer, options = self.pipeline.tokenizer, self.pipeline.options
        tokens = tokenizer(
            *([text] for text in item),
            truncation="only_second",
            padding=options.get("padding") == "max_length" and "max_length",
            max_length=options.get("max_seq_len") or min(tokenizer.model_max_length, 384),
            return_tensors="pt",
        )
        return first_row(tokens, self.pipeline.model)


def _as_record(pair: tuple[str, str]) -> dict[str, str]:
    return dict(zip(_PAIR, pair, strict=True))


def _require_offsets(tokenizer: Any) -> None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnsupportedError(
            f"The tokenizer ({type(tokenizer).__name__}) does not say where each token is in the "
            "text, which this task needs.\nLog the model with one that has a tokenizer.json."
        )
