"""What the classes built on `runtime.prepared` must know of a source, to work around its graph."""

from __future__ import annotations

from typing import Any

from mlflow_export.records.manifest import Record
from mlflow_export.records.reading import Reading


class ImageSteps(Record):
    shortest_edge: int | None
    size: tuple[int, int] | None
    resample: int
    crop: tuple[int, int] | None
    scale: float
    mean: tuple[float, ...] | float
    std: tuple[float, ...] | float


class Settings(Record):
    task: str
    options: dict[str, Any]
    """The logged `model_config`, and the defaults of the signature's params."""
    light: bool = True
    """The pyfunc does without `transformers`."""
    openai_style: bool = False
    prompt_template: str | None = None
    labels: tuple[str, ...] = ()
    function: str = "none"
    pad_id: int = 0
    padding_side: str = "right"
    truncation_side: str = "right"
    model_max_length: int | None = None
    """The length to which `truncation` cuts."""
    max_tokens: int | None = None
    """The model rejects a longer text."""
    padding_matters: bool = False
    """Masked padding changes the model's answer."""
    text: Reading | None = None
    image_steps: ImageSteps | None = None


class EntitySettings(Settings):
    unknown_id: int | None


class QuestionSettings(Settings):
    cls_id: int | None
    adds_equal_answers: bool
    """Spans that spell one answer add up their probabilities."""
    spare_spans: bool
    """More than `top_k` spans of each window take part in that."""


class SentenceSettings(Settings):
    tokenizing: dict[str, Any]
    """The arguments with which the model calls its tokenizer."""
    prompts: dict[str, str | None]
    prompt_name: str | None
    skips_prompt: bool = False
    """The pooling leaves out the prompt, whose length is then in the graph."""
    truncate_dim: int | None = None
    strips: bool = False
    """White space around the text, with its prompt, is dropped."""


def default_params(logged: Any) -> dict[str, Any]:
    return {param.name: param.default for param in logged.get_params_schema() or ()}
