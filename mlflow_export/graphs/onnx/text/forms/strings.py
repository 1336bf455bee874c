"""The few steps that ONNX Runtime can do on whole strings, for a text that is needed as one."""

from __future__ import annotations

from collections.abc import Callable

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.text.forms.texts import NAN, NONE, Texts, count
from mlflow_export.records.manifest import Recipe
from mlflow_export.runtime.blanks import RESERVED

DOTTED_I = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
_CONCAT_OPSET = 20
_JOINING = ("append", "prepend", "join")


def known_steps(opset: int) -> tuple[str, ...]:
    return ("screen", "fill", "lower", *(_JOINING if opset >= _CONCAT_OPSET else ()))


def as_strings(
    recipe: Recipe, column: Callable[[Recipe], Tensor], texts: Callable[[Recipe], Texts]
) -> Tensor:
    """`column` gives the strings that a recipe starts from, and `texts` what is blank after it."""

    def made(own: Recipe) -> Tensor:
        """A missing text may be any string."""
        if not own.steps:
            return column(own).replace(texts(own).length.equals(0), "")
        step, before = own.steps[-1], own.model_copy(update={"steps": own.steps[:-1]})
        strings = made(before)
        match step["op"]:
            case "fill":
                for kind, filling in ((NONE, step["none"]), (NAN, step["nan"])):
                    if filling is not None:
                        strings = strings.replace(texts(before).kind.equals(kind), filling)
            case "lower":  # by the C library, whose rules are Python's for the other letters
                is_dotted = count(texts(before).among(DOTTED_I)) > 0
                reason = f"Input '{own.input}': ONNX Runtime lowers {DOTTED_I} without its dot."
                guards.require(strings.builder, is_dotted, reason, is_limit=True)
                settings = {"case_change_action": "LOWER", "is_case_sensitive": 1}
                lowered = strings.reshape(-1).apply(
                    "StringNormalizer", locale="C.UTF-8", **settings
                )
                strings = lowered.reshape(-1, 1)
            case "append":
                strings = strings.apply("StringConcat", step["text"])
            case "prepend":
                strings = strings.like(step["text"]).apply("StringConcat", strings)
            case "join":
                strings = strings.apply("StringConcat", made(Recipe.model_validate(step["other"])))
        return strings

    result = texts(recipe)
    strings = made(recipe).replace(result.length.equals(0), RESERVED["empty"])
    for kind, name in ((NONE, "none"), (NAN, "nan")):
        strings = strings.replace(result.kind.equals(kind), RESERVED[name])
    return strings
