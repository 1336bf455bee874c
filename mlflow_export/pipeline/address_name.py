"""The name that exports are registered under, with `{name}` and `{label}` yet to be filled in."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from mlflow_export.errors import UsageError
from mlflow_export.pipeline.request import Request

_PLACEHOLDER = re.compile(r"\{(name|label)\}")
_EXAMPLE = '"{name}-{label}"'
_MAX_LENGTH = 256


@dataclass(frozen=True)
class AddressName:
    template: str

    @classmethod
    def parse(cls, given: Any, labels: Collection[str], many_models: bool = False) -> Self:
        """Refuse a name under which the exports with these labels cannot be kept apart."""
        if not isinstance(given, str) or not (template := given.strip()):
            raise UsageError(f"Cannot register under {given!r}. Give a name, such as {_EXAMPLE}.")
        literal, problem = _PLACEHOLDER.sub("", template), None
        if stray := re.search(r"\{[^{}]*\}|[{}]", literal):
            problem = f"it has {stray[0]}, and only {{name}} and {{label}} are filled in"
        elif template == "{name}":
            problem = "that is the source's own name"
        elif len(labels) > 1 and "{label}" not in template:
            problem = f"{' and '.join(labels)} would share one registered model"
        elif many_models and "{name}" not in template:
            problem = "all the models that the pattern matches would share one registered model"
        if problem := problem or _fault(literal):
            raise UsageError(
                f"Cannot register under '{template}': {problem}. Write a name such as {_EXAMPLE}."
            )
        return cls(template)

    def of(self, name: str, label: str) -> str:
        """The address of the exports with `label` of the model `name`."""
        values = {"name": name, "label": label}
        return _PLACEHOLDER.sub(lambda match: values[match[1]], self.template)

    def start(self, name_start: str) -> str:
        """What every address starts with, if every model's name starts with `name_start`."""
        before, *rest = _PLACEHOLDER.split(self.template)
        return before + (name_start if rest[:1] == ["name"] else "")


def name_for(request: Request, register: Any, publish: bool) -> AddressName | None:
    """The value of `convert --register`, if it is given."""
    if register is None:
        return None
    if not publish:
        raise UsageError("--register writes to MLflow, and --no-publish forbids that. Drop one.")
    return AddressName.parse(register, [target.label for target in request.targets])


def require_valid(address: str) -> None:
    """For a name that is filled in. The registry would refuse it only after the conversion."""
    if problem := _fault(address):
        raise UsageError(f"Cannot register under '{address}': {problem}. Choose another name.")


def _fault(text: str) -> str | None:
    if found := re.search(r"[/:@\x00-\x1f]", text):
        return f"a name with {found[0]!r} cannot stand in a models:/ URI"
    return f"a name has at most {_MAX_LENGTH} characters" if len(text) > _MAX_LENGTH else None
