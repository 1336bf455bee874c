"""What all models of text share: the tokenizer, trial texts, padding and the length limit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tokenizers
import torch

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.records.reading import Pairs, Reading
from mlflow_export.runtime.prepared import PreparedText
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.tokens import TOKENIZER_FOLDER, padded
from mlflow_export.samples.calls import Call, close
from mlflow_export.samples.generate import Hints
from mlflow_export.samples.specs import Data
from mlflow_export.sources.torch.trials import Trial, first_accepted
from mlflow_export.sources.transformers import trials
from mlflow_export.sources.transformers.adapter import PreparedAdapter
from mlflow_export.sources.transformers.settings import Settings
from mlflow_export.system.versions import installed_versions

# Names, accents, composed and not, and scripts that tokenizers treat apart.
TEXTS = (
    "A good film by Ingrid Bergström of Oslo, and not a minute too long.",
    "Déjà vu at the CAFÉ: naïve Ångström, straße, cafe\u0301.",
    "no",
    "  It's 3.5%\tworse\n(and slower) in Paris... 東京 Привет \U0001f642 ",
)
_QUERIES = ("Who made it?", "Où est le café?", "yes", "where")
_NO_LENGTH = 1_000_000  # a tokenizer without a limit reports a huge one
# The check pads the samples to one length, and attention's memory grows with its square.
_MAX_SAMPLE_TOKENS = 1 << 15
_MAX_TRIAL_TOKENS = 1024
_TRIAL_PADDING = 5


class TextAdapter(PreparedAdapter):
    pairs: Pairs = "never"
    around: PreparedText

    def set_up_text(
        self,
        settings: Settings,
        source: trials.Predict | None,
        model: Any,
        tokenizer: Any,
        head: Callable[[Sequence[str]], torch.nn.Module],
    ) -> None:
        self._model, self._tokenizer = model, tokenizer
        length = tokenizer.model_max_length
        found = {
            "light": hasattr(tokenizer, "backend_tokenizer"),
            "pad_id": tokenizer.pad_token_id or 0,
            "padding_side": tokenizer.padding_side,
            "truncation_side": tokenizer.truncation_side,
            "model_max_length": length if length < _NO_LENGTH else None,
            "max_tokens": _max_tokens(model),
        }
        paired = list(zip(_QUERIES, TEXTS, strict=True))
        items = {"never": TEXTS, "optional": (*TEXTS, *paired[:2]), "always": paired}[self.pairs]
        self._compare_with_the_logged_file()
        items = [self._that_can_be_cut(item) for item in items]
        try:
            self.set_up(settings.model_copy(update=found), source, items, head)
        except ValueError as error:
            raise UnsupportedError(
                f"The model cannot read a short text with its settings: {error}\n{trials.ADVICE}"
            ) from error
        found = {"text": self._reading(), "padding_matters": self._padding_matters()}
        self.settings = self.settings.model_copy(update=found)

    def save_preprocessor(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder / TOKENIZER_FOLDER)

    def needs(self, light: bool) -> tuple[str, ...]:
        if light:
            return ("tokenizers",)
        return ("transformers", *installed_versions(["sentencepiece"]))

    def unusual_items(self) -> list[Any]:
        special = " ".join(self._tokenizer.all_special_tokens[:8])
        length = self.settings.model_max_length or _MAX_TRIAL_TOKENS
        return self._items_of("", f"a{special} b", self._longer_than(min(length, 1 << 15)))

    def items_to_call_with(self) -> list[list[Any]]:
        """A source that pads its batches may answer a text otherwise there than alone."""
        reading = self.settings.text or Reading()
        length = min(reading.cut_at or reading.most or _MAX_TRIAL_TOKENS, _MAX_TRIAL_TOKENS)
        long = [] if length == _MAX_TRIAL_TOKENS else [self._longer_than(length)]
        more = (*self.given, *self._items_of("", *long))
        lists = [*super().items_to_call_with(), *([item] for item in more)]
        return [own for own in lists if len(own) == 1 or not self.settings.padding_matters]

    def as_call(self, items: Sequence[Any]) -> Call:
        if self.pairs != "always":
            return super().as_call(items)
        return Call(self.columns, [list(pair) for pair in items])

    def declared_example(self) -> Data:
        items = [item for item in self.items if isinstance(item, tuple) == (self.pairs == "always")]
        return pd.DataFrame(items, columns=self.columns)

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """A decoder without a padding token takes one row at a time."""
        example = {name: row[None] for name, row in self.rows[0].items()}
        trial = first_accepted(self.network, self.specs, example)
        return trial.inputs if isinstance(trial, Trial) else self.specs

    def hints(self) -> Hints:
        kinds = max(getattr(self._model.config, "type_vocab_size", 1), 1)
        words = self._model.get_input_embeddings().num_embeddings
        return Hints(
            choices={"attention_mask": [1]},
            ranges={"input_ids": (0, words - 1), "token_type_ids": (0, kinds - 1)},
        )

    def probes(self, rows: Tensors, rng: np.random.Generator) -> Mapping[str, Tensors]:
        """Real text, padded, and a longer one: synthetic rows have one length and no padding."""
        return {
            "texts": self.batch(self.items),
            "long text": self.batch(self._items_of(" ".join(TEXTS) * 2)),
        }

    def padded(self, rows: Tensors, shapes: Mapping[str, tuple[int, ...]]) -> Tensors | None:
        if "attention_mask" not in rows:
            return None
        (length,) = shapes["attention_mask"]
        fits = ~rows["attention_mask"][:, length:].any(axis=1)
        cut = {name: tokens[fits, :length] for name, tokens in rows.items()}
        return self._padded(cut, length) if fits.any() else None

    def batch(self, items: Sequence[Any]) -> Tensors:
        """Of a text that is too long for one row, the start."""
        plan = self.around.plan(self.settings.options)
        if limits := [limit for limit in (plan.cut_at, self.settings.max_tokens) if limit]:
            plan = replace(plan, cut_at=min(limits))
        rows: list[Tensors] = []
        longest = 0
        for item in items:
            own = plan if isinstance(item, tuple) else replace(plan, cut="longest_first")
            row = self.around.tokens.encode(item, own)
            length = max(longest, len(row["input_ids"]))
            if rows and length * (len(rows) + 1) > _MAX_SAMPLE_TOKENS:
                break
            rows, longest = [*rows, row], length
        self.note_unused(len(rows), len(items))
        rows = [self._padded(row, longest) for row in rows]
        return {spec.name: np.stack([row[spec.name] for row in rows]) for spec in self.specs}

    def _compare_with_the_logged_file(self) -> None:
        """A tokenizer's class may build its steps anew on loading, and drop any that were added."""
        file = Path(self._tokenizer.name_or_path, "tokenizer.json")
        if not (file.is_file() and hasattr(self._tokenizer, "backend_tokenizer")):
            return
        logged = tokenizers.Tokenizer.from_file(str(file))
        logged.no_padding()
        logged.no_truncation()
        for text in TEXTS:
            loaded = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
            if loaded != logged.encode(text, add_special_tokens=False).ids:
                self.warnings.append(
                    f"Once loaded, the tokenizer splits {text!r} otherwise than its logged "
                    "tokenizer.json does: a step such as do_lower_case was lost. The export "
                    "answers as the loaded model does, and so may differ from the one that you "
                    "trained. Give the setting to the tokenizer's own class, and log it again."
                )
                return

    def _that_can_be_cut(self, item: Any) -> Any:
        """With `only_first` or `only_second`, a long text must be in the place that is cut."""
        text = item[1] if isinstance(item, tuple) else item
        others = () if self.pairs == "never" else ((_QUERIES[2], text), (text, _QUERIES[2]))
        for candidate in (item, *others):
            try:
                self.as_the_source_does(candidate)
            except Exception as error:  # `tokenizers` raises no narrower kind
                if "Truncation error" in str(error):
                    continue
            return candidate
        raise UnsupportedError(
            f"The model cannot cut the text {text!r} with its settings.\n"
            "Log it with a larger max_length, or with truncation=True."
        )

    def _padded(self, rows: Tensors, length: int) -> Tensors:
        return {n: padded(n, tokens, length, self.settings.pad_id) for n, tokens in rows.items()}

    def _items_of(self, *texts: str) -> list[Any]:
        return [(_QUERIES[0], text) if self.pairs == "always" else text for text in texts]

    def _longer_than(self, tokens: int) -> str:
        each = len(self._tokenizer.tokenize(text := " ".join(TEXTS)))
        return " ".join(f"{text} {n}" for n in range(tokens // max(each, 1) + 1))

    def _reading(self) -> Reading | None:
        plan = self.around.plan(self.settings.options)
        if len(plan.around) != 2:
            return None
        in_windows = plan.stride is not None and plan.cut_at is not None
        return Reading(
            prefix=plan.around[0],
            suffix=plan.around[1],
            pairs=self.pairs,
            special_tokens=plan.special_tokens,
            cut_at=None if in_windows else plan.cut_at,
            cut=plan.cut,
            cut_side=self.settings.truncation_side,
            most=plan.cut_at if in_windows else self.settings.max_tokens,
            pad_to=plan.pad_to,
            pad_side=self.settings.padding_side,
        )

    def _padding_matters(self) -> bool:
        """As it does where neighbouring tokens are mixed past the mask, by a convolution, say."""
        row = {name: tokens[None] for name, tokens in self.rows[2].items()}
        length = row["input_ids"].shape[1] + _TRIAL_PADDING
        if length > (self.settings.max_tokens or length):
            return False
        alone, wider = self.predict(row), self.predict(self._padded(row, length))
        return not all(
            close(wider[name][tuple(map(slice, own.shape))], own, DEFAULT_TOLERANCES["fp32"].rtol)
            for name, own in alone.items()
            if own.dtype.kind == "f"
        )


def _max_tokens(model: torch.nn.Module) -> int | None:
    """The rows of the table of positions, less those that RoBERTa and its kin keep for padding."""
    for name, module in model.named_modules():
        if name.endswith(("position_embeddings", "wpe")) and isinstance(module, torch.nn.Embedding):
            reserved = 0 if module.padding_idx is None else module.padding_idx + 1
            return int(module.num_embeddings - reserved)
    return None
