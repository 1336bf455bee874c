"""Lets the export of a `transformers` pipeline take text or images, and answer as MLflow's does.

The source worker compares all of this with the pipeline itself before it exports.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import io
import threading
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .params import require_built_in
from .runner import Tensors

TOKENIZER_FOLDER = "tokenizer"

Settings = Mapping[str, Any]
Text = str | Mapping[str, str]

_DOWNLOAD_SECONDS = 60
_TOKENIZER_OPTIONS = ("add_special_tokens", "max_length", "padding", "truncation")
# What a call may change. The last three change no answer.
_FOLLOWED = {
    *_TOKENIZER_OPTIONS,
    "top_k",
    "function_to_apply",
    "batch_size",
    "num_workers",
    "timeout",
}


class PipelineAdapter:
    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        self._settings: Settings = manifest["calling"]["settings"]
        self._inputs = manifest["inputs"]
        self._task = self._settings["task"]
        kind = Pixels if self._task == "image-classification" else Tokens
        self.encoder = kind(folder, self._settings)

    def predict(
        self, run: Callable[[Tensors], Tensors], data: Any, params: Mapping[str, Any] | None
    ) -> Any:
        defaults = self._settings["options"]
        require_built_in({n: v for n, v in defaults.items() if n not in _FOLLOWED}, params)
        options = {**defaults, **(params or {})}
        if self._settings["openai_style"]:
            data = data["input"]
        items = items_of(data, self._task)
        if self._task != "feature-extraction":
            logits = self._run(run, items, options, "logits")
            answers = [self._classes(row, options) for row in logits]
            single = isinstance(data, str) and answers and isinstance(answers[0], list)
            listed = self._task == "image-classification" or "top_k" in options
            return pd.DataFrame(answers[0] if single and listed else answers)
        if self._settings["openai_style"]:
            return _embedding_response(self._run(run, items, options, "last_hidden_state"))
        # MLflow's pyfunc answers the first text alone: for a bare string, its first token.
        (states,) = self._run(run, items[:1], options, "last_hidden_state")
        return (states[0] if isinstance(data, str) else states).astype(np.float64)

    def _run(
        self, run: Callable[[Tensors], Tensors], items: Sequence[Any], options: Settings, name: str
    ) -> list[np.ndarray]:
        """Rows of one shape share a call, so that no padding can change an answer."""
        answers: dict[int, np.ndarray] = {}
        waiting: dict[tuple[int, ...], dict[int, Tensors]] = {}

        def call(rows: dict[int, Tensors]) -> None:
            batch = {
                s["name"]: np.stack([r[s["name"]] for r in rows.values()]) for s in self._inputs
            }
            length = next(iter(batch.values())).shape[1]
            outputs = run(self._at_fixed_length(batch))[name]
            answers.update(
                zip(rows, outputs if name == "logits" else outputs[:, :length], strict=True)
            )

        for index, item in enumerate(items):
            row = self.encoder.encode(item, options)
            first = row[self._inputs[0]["name"]]
            waiting.setdefault(first.shape, {})[index] = row
            if len(waiting[first.shape]) * first.size >= self.encoder.values_a_call:
                call(waiting.pop(first.shape))
        for rows in waiting.values():
            call(rows)
        return [answers[index] for index in range(len(items))]

    def _at_fixed_length(self, batch: Tensors) -> Tensors:
        length = self._inputs[0]["shape"][1]
        if "attention_mask" not in batch or length < 0:
            return batch
        if (given := batch["attention_mask"].shape[1]) > length:
            raise ValueError(f"A text has {given} tokens; this export was made for {length}.")
        return {name: padded(name, rows, length, self._settings) for name, rows in batch.items()}

    def _classes(self, logits: np.ndarray, options: Settings) -> Any:
        function = str(options.get("function_to_apply") or self._settings["function"]).lower()
        functions: dict[str, Any] = {"softmax": _softmax, "sigmoid": _sigmoid, "none": np.asarray}
        scores = functions[function](logits)
        ranked = [
            {"label": self._settings["labels"][index], "score": float(scores[index])}
            for index in np.argsort(-scores, kind="stable")[: options.get("top_k")]
        ]
        if self._task == "image-classification":
            return ranked[: options.get("top_k") or 5]
        return ranked if "top_k" in options else ranked[0]


def items_of(data: Any, task: str) -> list[Any]:
    """The texts, text pairs or images in what a pyfunc is given."""
    if isinstance(data, pd.DataFrame):
        if task == "text-classification" and {"text", "text_pair"} <= set(data.columns):
            return list(data[["text", "text_pair"]].to_dict("records"))
        column = data["text"] if "text" in data.columns else data.iloc[:, 0]
        if task == "text-classification" and column.name == 0:
            return _as_literals(column.tolist())
        data = column
    if isinstance(data, str | bytes | Mapping):
        return [data]
    items = data.tolist() if hasattr(data, "tolist") else list(data)
    return list(items[0]) if items and isinstance(items[0], list | np.ndarray) else items


def _as_literals(texts: list[Any]) -> list[Any]:
    """A signature of one string column lets a text pair through as a dict's `repr`."""
    if all(isinstance(text, str) and text.lstrip().startswith("{") for text in texts):
        with contextlib.suppress(ValueError, SyntaxError, RecursionError):
            pairs = [ast.literal_eval(text) for text in texts]
            if all(isinstance(pair, dict) and "text" in pair for pair in pairs):
                return pairs
    return texts


def padded(name: str, tokens: np.ndarray, length: int, settings: Settings) -> np.ndarray:
    widths = [(0, 0)] * (tokens.ndim - 1) + [(0, length - tokens.shape[-1])]
    return np.pad(tokens, widths, constant_values=settings["pad_id"] if name == "input_ids" else 0)


class Tokens:
    """Tokenizes with `tokenizers` alone, where that was seen to give the pipeline's tokens."""

    values_a_call = 4096

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._settings = settings
        if settings["light"]:
            from tokenizers import Tokenizer

            self._tokenizer: Any = Tokenizer.from_file(
                str(folder / TOKENIZER_FOLDER / "tokenizer.json")
            )
            self._tokenizer.no_padding()
            self._lock = threading.Lock()
        else:
            from transformers import AutoTokenizer

            self._tokenizer = AutoTokenizer.from_pretrained(folder / TOKENIZER_FOLDER)

    def encode(self, item: Text, options: Settings) -> Tensors:
        text, pair = (
            (item["text"], item.get("text_pair")) if isinstance(item, Mapping) else (item, None)
        )
        if not isinstance(text, str):
            raise ValueError(f"This model takes text, not {type(text).__name__}.")
        if template := self._settings["prompt_template"]:
            text = template.format(prompt=text)
        options = {**options, **(options.get("tokenize_kwargs") or {})}
        options = {
            name: options[name] for name in _TOKENIZER_OPTIONS if options.get(name) is not None
        }
        if self._settings["light"]:
            tokens = self._light(text, pair, options)
        else:
            tokens = self._tokenizer(text, pair, **options)
        limit = self._settings["max_tokens"]
        if limit and len(tokens["input_ids"]) > limit:  # some runtimes would read past a table
            raise ValueError(
                f"A text has {len(tokens['input_ids'])} tokens, and the model takes {limit}. "
                "Shorten it, or log the source with model_config={'truncation': True}."
            )
        return {name: np.array(values, np.int64) for name, values in tokens.items()}

    def _light(self, text: str, pair: str | None, options: Settings) -> dict[str, list[int]]:
        length = options.get("max_length", self._settings["model_max_length"])
        strategy = options.get("truncation", "max_length" in options and not options.get("padding"))
        with self._lock:  # truncation is a setting of the tokenizer, which a server's threads share
            self._tokenizer.no_truncation()
            if strategy not in (False, "do_not_truncate") and length:
                self._tokenizer.enable_truncation(
                    length,
                    strategy="longest_first" if strategy is True else strategy,
                    direction=self._settings["truncation_side"],
                )
            encoding = self._tokenizer.encode(
                text, pair or None, add_special_tokens=options.get("add_special_tokens", True)
            )
        if options.get("padding") == "max_length" and length:
            encoding.pad(length, self._settings["padding_side"], self._settings["pad_id"])
        return {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }


class Pixels:
    """Prepares images with Pillow alone, where that was seen to give the pipeline's values."""

    values_a_call = 1 << 21

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._steps = settings["image_steps"]
        self._processor = None
        if not settings["light"]:
            from transformers import AutoImageProcessor

            self._processor = AutoImageProcessor.from_pretrained(folder)

    def encode(self, item: Any, options: Settings) -> Tensors:
        image = _open_image(next(iter(item.values())) if isinstance(item, Mapping) else item)
        if self._processor is not None:
            values = np.asarray(self._processor(images=image)["pixel_values"][0])
            return {"pixel_values": values.astype(np.float32)}
        steps = self._steps
        if edge := steps["shortest_edge"]:
            short = min(image.size)
            size = [edge if side == short else int(edge * side / short) for side in image.size]
            image = image.resize(size, steps["resample"])
        elif steps["size"]:
            image = image.resize(steps["size"][::-1], steps["resample"])
        if steps["crop"]:
            height, width = steps["crop"]
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        values = (np.asarray(image, np.float64) * steps["scale"]).astype(np.float32)
        values = (values - np.float32(steps["mean"])) / np.float32(steps["std"])
        return {"pixel_values": values.transpose(2, 0, 1)}


def _open_image(item: Any) -> Any:
    """A pipeline takes an image as a URL, a path or base64 text."""
    from PIL import Image, ImageOps

    if isinstance(item, str) and item.startswith(("http://", "https://")):
        with urllib.request.urlopen(item, timeout=_DOWNLOAD_SECONDS) as response:
            item = response.read()
    try:
        if isinstance(item, str) and _is_file(item):
            item = Path(item).read_bytes()
        elif isinstance(item, str):
            item = base64.b64decode(item.partition(",")[2] if item.startswith("data:") else item)
        image = item if isinstance(item, Image.Image) else Image.open(io.BytesIO(item))
        return (ImageOps.exif_transpose(image) or image).convert("RGB")
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"An image must be a URL, the path of a file, or its content in base64 ({error})."
        ) from None


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except (OSError, ValueError):  # base64 text is too long for a name
        return False


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def _embedding_response(states: Sequence[np.ndarray]) -> dict[str, Any]:
    """MLflow's answer for the task `llm/v1/embeddings`: each text's first token."""
    tokens = sum(map(len, states))
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": index, "embedding": state[0]}
            for index, state in enumerate(states)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
