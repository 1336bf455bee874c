"""Checks the functions of a compiled library that take text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.records.reading import Reading
from mlflow_export.runtime.runner import Runner
from mlflow_export.targets.tvm.text.plan import TOKENIZER_FILE
from mlflow_export.targets.tvm.text.reference import FIELDS, c_text, expected_tokens, open_tokenizer
from mlflow_export.targets.tvm.text.trials import Trial, trials_for

_REJECTED, _TOO_LONG = 3, 4
_FAULT = "This is a fault in mlflow-export, so please report it."


def check_text(folder: Path, runner: Runner, manifest: Manifest, passed: Check) -> Check:
    """Require the tokens of `tokenizers`, and for them the answers of `run`, which has passed."""
    tokenizer = open_tokenizer(folder / TOKENIZER_FILE)
    reading = Reading(**manifest.calling.settings["text"])
    most = manifest.details["text"]["max_tokens"]
    trials = {
        trial: expected_tokens(tokenizer, reading, *trial)
        for trial in trials_for(tokenizer, reading, most)
    }
    fitting = [own for own, tokens in trials.items() if tokens is not None and len(tokens) <= most]
    answered = [*[own for own in fitting if own[1]][:1], *fitting[:1]]
    if runner.row_limit is not None:  # Each costs an emulator two runs.
        answered = answered[: runner.row_limit // manifest.inputs[0].shape[0] // 4]
    for trial, tokens in trials.items():
        problem = _tokens_problem(runner, trial, tokens)
        if problem is None and (trial in answered or trial not in fitting):
            problem = _answer_problem(runner, manifest, trial, tokens)
        if problem is not None:
            shown = " and ".join(ascii(text[:80]) for text in trial if text is not None)
            problem = f"For the text {shown}, {problem}. {_FAULT}"
            return passed.model_copy(update={"passed": False, "problem": problem})
    return passed


def _encoded(trial: Trial) -> Sequence[bytes | None]:
    return [None if text is None else c_text(text) for text in trial]


def _tokens_problem(runner: Runner, trial: Trial, want: np.ndarray | None) -> str | None:
    room = 0 if want is None else want.nbytes
    status, count, (content,) = runner.call_with_text("tokenize", _encoded(trial), [room])
    if want is None:
        return None if status == _REJECTED else "the library gives tokens where the source raises"
    if status or count != len(want):
        return f"the library gives {count} tokens (status {status}), and `tokenizers` {len(want)}"
    got = np.frombuffer(content, np.int32).reshape(want.shape)
    for row, field in np.argwhere(got != want):
        return (
            f"the library's token {row} has the {FIELDS[field]} {got[row, field]}, and that of "
            f"`tokenizers` {want[row, field]}"
        )
    return None


def _answer_problem(
    runner: Runner, manifest: Manifest, trial: Trial, tokens: np.ndarray | None
) -> str | None:
    sizes = [np.empty(spec.shape[1:], spec.dtype).nbytes for spec in manifest.outputs]
    status, _, contents = runner.call_with_text("run_text", _encoded(trial), sizes)
    if tokens is None or len(tokens) > manifest.details["text"]["max_tokens"]:
        refusal = _REJECTED if tokens is None else _TOO_LONG
        return None if status == refusal else f"`run_text` returns {status}, and not {refusal}"
    columns = {"input_ids": tokens[:, 0], "token_type_ids": tokens[:, 1], "attention_mask": 1}
    inputs = {spec.name: np.zeros(spec.shape, spec.dtype) for spec in manifest.inputs}
    inputs["input_ids"][:] = manifest.calling.settings["pad_id"]
    for name, values in inputs.items():
        values[:, : len(tokens)] = columns[name]
    try:
        want = runner.run(inputs)
    except ValueError:  # The model lacks one of the tokenizer's ids.
        return None if status else "`run_text` answers where `run` does not"
    for spec, content in zip(manifest.outputs, contents, strict=True):
        got = np.frombuffer(content, spec.dtype)
        if status or not np.allclose(got, want[spec.name][0].ravel(), 1e-5, 1e-6, equal_nan=True):
            return f"`run_text` does not give the '{spec.name}' that `run` gives for its tokens"
    return None
