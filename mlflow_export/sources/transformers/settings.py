"""What `runtime.transformers_adapter` must know of a pipeline to do its work around the graph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from mlflow_export.records.manifest import Record
from mlflow_export.runtime.transformers_adapter import TOKENIZER_FOLDER

TEXT, IMAGE, FEATURES = "text-classification", "image-classification", "feature-extraction"

_NO_LENGTH = 1_000_000  # a tokenizer without a limit reports a huge one
_CONVNEXT_WARPS_FROM = 384
_BILINEAR = 2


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
    image_steps: ImageSteps | None = None


def read_settings(pipeline: Any, task: str, logged: Any) -> Settings:
    flavor = logged.flavors["transformers"]
    options = dict(logged.flavors.get("python_function", {}).get("config") or {})
    options |= {param.name: param.default for param in logged.get_params_schema() or ()}
    found: dict[str, Any] = {"task": task, "options": options}
    config = pipeline.model.config
    if task == FEATURES:
        found["openai_style"] = flavor.get("inference_task") == "llm/v1/embeddings"
        found["prompt_template"] = flavor.get("prompt_template")
    else:
        found["labels"] = [str(config.id2label[index]) for index in range(config.num_labels)]
        found["function"] = _scoring_function(config)
    if task == IMAGE:
        steps = _image_steps(pipeline.image_processor)
        return Settings(**found, image_steps=steps, light=steps is not None)
    tokenizer = pipeline.tokenizer
    length = tokenizer.model_max_length if tokenizer.model_max_length < _NO_LENGTH else None
    return Settings(
        **found,
        light=hasattr(tokenizer, "backend_tokenizer"),
        pad_id=tokenizer.pad_token_id or 0,
        padding_side=tokenizer.padding_side,
        truncation_side=tokenizer.truncation_side,
        model_max_length=length,
        max_tokens=_max_tokens(pipeline.model),
    )


def save_preprocessor(pipeline: Any, task: str, folder: Path) -> None:
    if task == IMAGE:
        pipeline.image_processor.save_pretrained(folder)
    else:
        pipeline.tokenizer.save_pretrained(folder / TOKENIZER_FOLDER)


def _scoring_function(config: Any) -> str:
    if config.problem_type == "regression":
        return "none"
    independent = config.problem_type == "multi_label_classification" or config.num_labels == 1
    return "sigmoid" if independent else "softmax"


def _max_tokens(model: torch.nn.Module) -> int | None:
    """The rows of the table of positions, less those that RoBERTa and its kin keep for padding."""
    for name, module in model.named_modules():
        if name.endswith(("position_embeddings", "wpe")) and isinstance(module, torch.nn.Embedding):
            reserved = 0 if module.padding_idx is None else module.padding_idx + 1
            return int(module.num_embeddings - reserved)
    return None


def _image_steps(processor: Any) -> ImageSteps | None:
    """Read the usual resize, crop and normalize. Whether that is all is found by trial."""
    given = processor.to_dict()
    try:
        size = dict(given.get("size") or {}) if given.get("do_resize") else {}
        edge, crop = size.get("shortest_edge"), None
        exact = (size["height"], size["width"]) if size.get("height") else None
        if given.get("do_center_crop"):
            crop = (given["crop_size"]["height"], given["crop_size"]["width"])
        if edge and given.get("crop_pct") and edge >= _CONVNEXT_WARPS_FROM:
            edge, exact = None, (edge, edge)
        elif edge and given.get("crop_pct"):
            edge, crop = int(edge / given["crop_pct"]), crop or (edge, edge)
        normalizes = given.get("do_normalize")
        return ImageSteps(
            shortest_edge=edge,
            size=exact,
            resample=int(given.get("resample", _BILINEAR)),
            crop=crop,
            scale=given["rescale_factor"] if given.get("do_rescale") else 1,
            mean=given["image_mean"] if normalizes else 0,
            std=given["image_std"] if normalizes else 1,
        )
    except (KeyError, TypeError, ValueError):
        return None
