"""What a sweep would do, and why. It writes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Literal

from mlflow_export.errors import UsageError
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.plan import Plan, Want, survey
from mlflow_export.hooks.rules import Rule
from mlflow_export.records.manifest import Record
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking import tags
from mlflow_export.tracking.lookup import find_by_key
from mlflow_export.tracking.resolve import resolve_version
from mlflow_export.tracking.store import Store


class Step(Record):
    model: str
    label: str
    action: Literal["export", "recheck", "link", "none"]
    rule_line: int
    why: str


def preview(rules: Sequence[Rule], recheck: bool = False) -> list[Step]:
    store = Store()
    plans = survey(store, rules, recheck=recheck)
    steps = [_step(store, found, want, recheck) for found in plans for want in found.wants]
    for line in sorted({rule.line for rule in rules} - {step.rule_line for step in steps}):
        message = f"the rule on line {line} matches no version, or only where an earlier one does"
        event("rule_unused", message, rule_line=line)
    return steps


def _step(store: Store, found: Plan, want: Want, recheck: bool) -> Step:
    step = Step(
        model=found.id.uri,
        label=want.label,
        action="export" if want.due else "none",
        rule_line=want.rule.line,
        why=f"it {want.rule.when}; {want.why}",
    )
    if want.due and tags.pointer(want.label) in found.version.tags:
        with scratch_folder() as work, contextlib.suppress(UsageError):
            source = resolve_version(store, found.version, work)
            key = want.rule.request.key(source.identity, want.target)
            standing, _ = find_by_key(store, source, want.label, key)
            if standing and recheck and (export := standing[0]).is_older:
                why = f"it {want.rule.when}; {export.uri} passed check revision {export.revision}"
                return step.model_copy(update={"action": "recheck", "why": why})
            if standing:
                why = f"it {want.rule.when}; {standing[0].uri} already fits the rule"
                return step.model_copy(update={"action": "link", "why": why})
    return step
