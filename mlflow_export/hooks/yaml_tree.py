"""Reads YAML as a tree of text, lists and mappings in which each value knows its line.

Scalars stay text, so that a model named `1.10` or an alias named `no` means what was typed.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_DEPTH = 16
MAX_VALUES = 100_000

_TAB_WIDTHS = (2, 4, 8)
_YAML_TAG = "tag:yaml.org,2002:"


class LineError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node] | None
    line: int = field(compare=False)
    """For a mapping's value, the line of its key."""

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value


def parse(text: str) -> Node:
    """Raise `LineError` for what is not YAML, is ambiguous, or is beyond the limits."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        return _parse(text)
    except LineError:
        if "\t" not in text:
            raise
    return _parse_with_tabs(text)


def _parse_with_tabs(text: str) -> Node:
    """YAML forbids most tabs. They are read as spaces where their width makes no difference."""
    readings = []
    for width in _TAB_WIDTHS:
        with contextlib.suppress(LineError):
            readings.append(_parse(text.expandtabs(width)))
    if any(reading != readings[0] for reading in readings):
        raise LineError(
            text.count("\n", 0, text.index("\t")) + 1,
            "The meaning depends on how wide a tab is. Indent with spaces.",
        )
    return readings[0] if readings else _parse(text.expandtabs(_TAB_WIDTHS[0]))


def _parse(text: str) -> Node:
    try:
        _require_shallow(text)
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise LineError(line, "There is a control character. Remove it.") from None
    return Node(None, 1) if root is None else _Expansion().of(root, root.start_mark.line + 1, 0)


def _require_shallow(text: str) -> None:
    """PyYAML composes by recursion, so the depth is measured on its events first."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            assert event.start_mark is not None
            raise _too_deep(event.start_mark.line + 1)


def _too_deep(line: int) -> LineError:
    return LineError(line, f"Values are nested more than {MAX_DEPTH} levels deep.")


def _syntax_error(error: yaml.MarkedYAMLError) -> LineError:
    cause = ", ".join(filter(None, (error.context, error.problem)))
    mark = error.problem_mark
    # An open bracket or quote is noticed only later, and is to be closed where it began.
    if error.context_mark and re.search("flow|quoted|simple key", error.context or ""):
        mark = error.context_mark
    hint = "Check the indentation, brackets and quotes."
    if "alias" in cause:
        hint = 'Put a pattern that starts with * in quotes: "*".'
    return LineError(mark.line + 1 if mark else 1, f"This is not YAML ({cause}). {hint}")


class _Expansion:
    """Follows aliases and merge keys, counting what they expand to."""

    def __init__(self) -> None:
        self._values = 0

    def of(self, node: yaml.Node, line: int, depth: int) -> Node:
        self._values += 1
        if self._values > MAX_VALUES:
            raise LineError(line, f"With its aliases, the file has over {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if not node.tag.startswith(_YAML_TAG) or node.tag.startswith(_YAML_TAG + "python"):
            raise LineError(line, f"The tag {node.tag} means nothing here. Quote or remove it.")
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth + 1), line)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.of(n, n.start_mark.line + 1, depth + 1) for n in node.value], line)
        return Node(None if node.tag == _YAML_TAG + "null" else node.value, line)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise LineError(line, "A key must be a plain name.")
            if key.value in own:
                raise LineError(
                    line,
                    f"The key '{key.value}' is also on line {own[key.value].line}. Keep one, or "
                    "start a new item with '- '.",
                )
            item = self.of(value, line, depth)
            if key.tag != _YAML_TAG + "merge":
                own[key.value] = item
                continue
            for base in item.value if isinstance(item.value, list) else [item]:
                if not isinstance(base.value, dict):
                    raise LineError(line, "Only a mapping can be merged with '<<'.")
                merged = base.value | merged
        return merged | own
