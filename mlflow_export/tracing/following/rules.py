"""The rules by which libraries' functions and methods are followed, and how one is applied."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.tracing.blockers import Blocked, OtherRows, Refusal
from mlflow_export.tracing.following.state import current
from mlflow_export.tracing.following.values import Unknown, blocked, blockers_in

Rule = Callable[..., Any]
Decorated = TypeVar("Decorated", bound=Rule)

FUNCTIONS: dict[Any, Rule] = {}
"""They apply where an argument is traced. A rule may give NotImplemented, to be passed over."""
ALWAYS: set[Any] = set()
"""The functions whose rules apply to any arguments."""
METHODS: dict[tuple[type, str], Rule] = {}
"""By a stand-in's class; or by a real class, for when an argument is traced."""
ATTRIBUTES: dict[tuple[type, str], Rule] = {}
REPLACED: dict[str, Rule] = {}
"""For Python functions that would else be followed, by their package and qualified name."""
ANY_NAME = "*"
"""A rule under this name takes the name after the subject, and serves where no other does."""
ARGUMENT = "*argument"
"""A rule under this name is asked first about any function that is given such a stand-in."""


def function(*targets: Any, always: bool = False) -> Callable[[Decorated], Decorated]:
    ALWAYS.update(targets if always else ())
    return _registering(FUNCTIONS, targets)


def method(names: str, *kinds: type) -> Callable[[Decorated], Decorated]:
    """A keyword that the rule does not take blocks the call. `inplace` and `copy` are handled."""
    return _registering(METHODS, [(kind, name) for kind in kinds for name in names.split()])


def attribute(names: str, *kinds: type) -> Callable[[Decorated], Decorated]:
    return _registering(ATTRIBUTES, [(kind, name) for kind in kinds for name in names.split()])


def instead_of(*names: str) -> Callable[[Decorated], Decorated]:
    """Where the rule gives NotImplemented, the function is followed after all."""
    return _registering(REPLACED, names)


def _registering(table: dict[Any, Rule], keys: Sequence[Any]) -> Callable[[Decorated], Decorated]:
    def register(rule: Decorated) -> Decorated:
        table.update(dict.fromkeys(keys, rule))
        return rule

    return register


def rule_for(table: Mapping[tuple[type, str], Rule], value: Any, name: str) -> Rule | None:
    return next((table[kind, name] for kind in type(value).__mro__ if (kind, name) in table), None)


@dataclass(frozen=True, eq=False)
class Method:
    """A stand-in's method, before it is called."""

    subject: Any
    name: str


def followed(
    rule: Rule, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], changes: bool = False
) -> Any:
    """The rule's result, or Unknown. Only an exception that the source raises too gets out.

    An unknown result matters only if it is used, but a call that `changes` something always does.
    """
    try:
        return rule(*args, **kwargs)
    except Refusal as refusal:
        blockers = refusal.blockers | blockers_in([args, dict(kwargs)])
    except Exception as error:
        blockers = blockers_in([args, dict(kwargs)])
        if hasattr(error, "traced_at") and not blockers:
            raise
        if not blockers or isinstance(error, OtherRows):
            blockers |= blocked(_explained(error, name))
    if changes:
        current().blockers |= blockers
    return Unknown(blockers)


def _explained(error: Exception, name: str) -> Blocked:
    if isinstance(error, Blocked):
        return error
    if isinstance(error, UnsupportedError):
        what, _, advice = str(error).partition("\n")
        return Blocked(what.rstrip("."), advice)
    if isinstance(error, TypeError) and "keyword argument" in str(error):
        return Blocked(f"{name} cannot be followed with the argument {str(error).split()[-1]}")
    return Blocked(f"This use of {name} cannot be followed ({summarize(error, 160)})")
