"""What a rules file may say, and on which line it says it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from mlflow_export.errors import suggest

MAX_DEPTH = 16
MAX_VALUES = 100_000

Place = tuple[str, ...]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_STAGES = {stage.lower(): stage for stage in ("None", "Staging", "Production", "Archived")}
_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} levels deep."
_TAG = "tag:yaml.org,2002:"
_WRONG_KIND = {
    "": "The file must be a mapping, with 'version: ...' and 'rules: ...'.",
    "version": "This release reads only 'version: 1'.",
    "rules": "'rules' lists no rules. Start each with '- model: NAME'.",
    "register": "'register' takes a name, in quotes: \"{name}-{label}\".",
    "set": "'set' takes a mapping, such as {openvino.precision: fp16}.",
}


class RuleError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class When(_Strict):
    stage: _Text | None = None
    alias: _Text | None = None
    created_since: datetime | None = None

    def holds(self, version: Any, aliases: Collection[str]) -> bool:
        if self.created_since is not None:
            return bool(version.creation_timestamp >= self.created_since.timestamp() * 1000)
        return self.alias in aliases if self.alias else bool(version.current_stage == self.stage)

    def __str__(self) -> str:
        if self.created_since is not None:
            return f"was created since {self.created_since.isoformat()}"
        return f"has the alias {self.alias}" if self.alias else f"is in {self.stage}"

    @model_validator(mode="before")
    @classmethod
    def _one_condition(cls, given: Any) -> Any:
        if not isinstance(given, dict) or len(given) != 1 or None in given.values():
            raise ValueError(
                "'when' takes exactly one condition. Write {stage: Production}, "
                "{alias: champion} or {created_since: 2027-01-01}."
            )
        return given

    @field_validator("stage")
    @classmethod
    def _stage(cls, name: str) -> str:
        if name.lower() not in _STAGES:
            raise ValueError(f"MLflow has no stage '{name}'. {suggest(name, _STAGES.values())}")
        return _STAGES[name.lower()]

    @field_validator("alias")
    @classmethod
    def _alias(cls, name: str) -> str:
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"'{name}' is no alias. Use letters, digits, _ and -.")
        return name

    @field_validator("created_since", mode="before")
    @classmethod
    def _date(cls, written: Any) -> datetime:
        """pydantic itself would read 20270131 as seconds since 1970."""
        try:
            since = datetime.fromisoformat(str(written).strip())
        except ValueError:
            raise ValueError(
                f"Cannot read the date '{written}'. Write it year first, as 2027-01-31 or "
                "2027-01-31T09:00+01:00."
            ) from None
        return since if since.tzinfo else since.replace(tzinfo=UTC)


class WrittenRule(_Strict):
    model: _Text
    when: When
    to: _Text | list[_Text] = "onnx"
    set: dict[str, Any] | None = None
    # With no value, these keys are a slip, so None is not valid.
    samples: _Text = ""
    normalization: _Text = ""
    labels: _Text = ""
    register_as: _Text = Field("", alias="register")  # BaseModel has a `register`

    def settings(self) -> Iterator[tuple[Place, Any]]:
        """What `set` holds, whether written `onnx.opset: 18` or `onnx: {opset: 18}`."""
        for key, value in (self.set or {}).items():
            if "." not in key and isinstance(value, dict):
                yield from ((("set", key, str(name)), item) for name, item in value.items())
            else:
                yield ("set", key), value

    @field_validator("model")
    @classmethod
    def _pattern(cls, pattern: str) -> str:
        if pattern[0] in "\u2018\u201c\u201e":
            raise ValueError(f'{pattern} has typographic quotes. Use plain ones: "...".')
        if pattern.startswith("models:/"):
            raise ValueError("'model' takes a registered name or a pattern, not a URI.")
        return pattern


class _File(_Strict):
    version: Literal["1"]
    rules: list[WrittenRule] = Field(min_length=1)


def parse_rules(text: str) -> tuple[list[WrittenRule], Callable[..., int]]:
    """Return the rules, and a function from a path of keys and positions to its line."""
    content, root = load_yaml(text)
    try:
        return _File.model_validate(content).rules, functools.partial(_line, root)
    except ValidationError as error:
        # A misspelt key is missing too, and the suggestion is the more useful.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise RuleError(_line(root, *first["loc"]), _cause(first)) from None


def _cause(error: Any) -> str:
    place = error["loc"]
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] in ("missing", "extra_forbidden"):
        owners = {1: ("The file", _File), 3: ("A rule", WrittenRule), 4: ("'when'", When)}
        (what, kind), key = owners[len(place)], place[-1]
        if error["type"] == "missing":
            return f"{what} needs the key '{key}'. Add it."
        fields = kind.model_fields.items()  # type: ignore[attr-defined]
        known = (field.alias or name for name, field in fields)
        return f"{what} takes no key '{key}'. {suggest(key, known)}"
    if len(place) == 2:
        return "A rule must be a mapping, with 'model: ...' and 'when: ...'."
    key = place[2] if len(place) > 2 else "".join(place)
    return _WRONG_KIND.get(key, f"'{key}' takes one value. Write it after the colon.")


def _line(node: yaml.Node | None, *place: str | int) -> int:
    """The line of the last key or item of `place` that the file has."""
    marked = node
    for step in place:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            marked = node = node.value[step]
        elif isinstance(node, yaml.MappingNode):
            marked, node = {k.value: (k, v) for k, v in node.value}.get(step, (marked, None))
    return marked.start_mark.line + 1 if marked else 1


class _Loader(yaml.SafeLoader):
    """Scalars stay text, so that a model named `1.10` or an alias named `no` is what was typed."""

    yaml_constructors = yaml.SafeLoader.yaml_constructors | dict.fromkeys(
        (_TAG + kind for kind in ("bool", "int", "float", "timestamp", "value", "binary")),
        yaml.SafeLoader.construct_yaml_str,
    )


def load_yaml(text: str) -> tuple[Any, yaml.Node | None]:
    """YAML forbids most tabs. They are read as spaces where their width makes no difference."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        return _load(text)
    except RuleError:
        if "\t" not in text:
            raise
    readings = []
    for width in (2, 4, 8):
        with contextlib.suppress(RuleError):
            readings.append(_load(text.expandtabs(width)))
    if any(content != readings[0][0] for content, _ in readings):
        line = text.count("\n", 0, text.index("\t")) + 1
        raise RuleError(line, "The meaning depends on how wide a tab is. Indent with spaces.")
    return readings[0] if readings else _load(text.expandtabs(2))


def _load(text: str) -> tuple[Any, yaml.Node | None]:
    try:
        if (root := (loader := _Loader(text)).get_single_node()) is None:
            return None, None
        if any(itertools.islice(_checked_nodes(root, 0), MAX_VALUES, None)):
            raise RuleError(1, f"With its aliases, the file has over {MAX_VALUES:,} values.")
        return loader.construct_document(root), root
    except RecursionError:
        raise RuleError(loader.line + 1, _TOO_DEEP) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise RuleError(line, "There is a control character. Remove it.") from None
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        # An open bracket or quote is noticed only later, and is to be closed where it began.
        is_open = re.search("flow|quoted|simple key", error.context or "")
        mark = (is_open and error.context_mark) or error.problem_mark
        hint = "Check the indentation, brackets and quotes."
        if "alias" in cause:
            hint = 'Put a pattern that starts with * in quotes: "*".'
        if mark and re.search(
            r"register:\s*\{", "".join(text.split("\n")[mark.line : mark.line + 1])
        ):
            hint = 'Put a name that starts with { in quotes: "{name}-{label}".'
        raise RuleError(
            mark.line + 1 if mark else 1, f"This is not YAML ({cause}). {hint}"
        ) from None


def _checked_nodes(node: yaml.Node, depth: int) -> Iterator[yaml.Node]:
    """Every node, with aliases expanded. PyYAML lets a repeated key replace the first."""
    yield node
    if depth > MAX_DEPTH:
        raise RuleError(_line(node), _TOO_DEEP)
    if node.tag not in (*_Loader.yaml_constructors, _TAG + "merge"):
        raise RuleError(_line(node), f"The tag {node.tag} means nothing here. Quote or remove it.")
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    lines: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if not isinstance(key, yaml.ScalarNode):
            raise RuleError(_line(key), "A key must be a plain name.")
        if key.value in lines and key.tag != _TAG + "merge":
            raise RuleError(
                _line(key),
                f"The key '{key.value}' is also on line {lines[key.value]}. Keep one, or start a "
                "new item with '- '.",
            )
        lines[key.value] = _line(key)
        children.append(value)
    for child in children:
        yield from _checked_nodes(child, depth + 1)
