"""What a sweep would do, and why. It writes nothing, and runs no model's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from mlflow_export.errors import ExportError
from mlflow_export.hooks.addressing.forecast import forecast
from mlflow_export.hooks.addressing.goals import Sight
from mlflow_export.hooks.addressing.view import View
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.losses import Links, Losses
from mlflow_export.hooks.plan import Plan, Want, survey
from mlflow_export.hooks.reconciler import rank
from mlflow_export.hooks.rules import Rule
from mlflow_export.hooks.unmatched import Unmatched
from mlflow_export.pipeline.intact import find_earlier
from mlflow_export.pipeline.resolve.model import identified
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Record
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking.resolve import Source, resolve_version
from mlflow_export.tracking.store import Store

Action = Literal["export", "recheck", "link", "none", "register", "move", "remove", "refuse"]


class Step(Record):
    model: str
    label: str
    action: Action
    rule_line: int
    why: str
    address: str | None = None
    """For the last four actions."""


def preview(rules: Sequence[Rule], recheck: bool = False) -> list[Step]:
    store, links = Store(), Links()
    sight = Sight(rules)
    plans = list(
        Unmatched(store).among(survey(store, rules, None, None, recheck, {}, sight), rules)
    )
    for name in sight.sources():
        View.of(sight, name, {}).link_served(links, ())
    for found in plans:
        links.add(found)
    if (losses := Losses(store)).search(links):
        sight = Sight(rules)
        plans = list(survey(store, rules, None, None, recheck, losses.known, sight))
    sweep = _Sweep(store, recheck)
    # In the watcher's order, which decides which of a model's versions is the one to be exported.
    queue = sorted((found for found in plans if found.due), key=lambda found: rank(found, False))
    due = {found.id: sweep.actions(found) for found in queue}
    steps = []
    for found in plans:
        for want in found.wants:
            action, why = due[found.id][want.label] if want.due else ("none", want.why)
            steps.append(
                Step(
                    model=found.id.uri,
                    label=want.label,
                    action=action,
                    rule_line=want.rule.line,
                    why=f"it {want.rule.when}; {why}",
                )
            )
    matching = {rule.line for found in plans for rule in found.rules}
    for line in sorted(matching - {step.rule_line for step in steps}):
        message = f"the rule on line {line} matches only where an earlier one does"
        event("rule_unused", message, rule_line=line)
    return steps + [Step(**row._asdict()) for row in forecast(sight, losses.known.values())]


class _Sweep:
    """Makes the jobs' decisions, each as if the jobs before it had succeeded."""

    def __init__(self, store: Store, recheck: bool) -> None:
        self._store, self._recheck = store, recheck
        self._made: dict[str, list[tuple[str, str | None]]] = {}
        """By key: the versions that get such an export, and their sources' experiments."""

    def actions(self, found: Plan) -> dict[str, tuple[Action, str]]:
        actions: dict[str, tuple[Action, str]] = {}
        with scratch_folder() as work:
            version = None
            for want in found.due:
                try:
                    version = version or resolve_version(self._store, found.version, work)
                    request = want.rule.request
                    with Crew(work, request.worker) as crew:
                        source = identified(version, request.source, self._store, crew, work)
                    actions[want.label] = self._action(source, want)
                except ExportError as error:
                    cause = str(error).partition("\n")[0]
                    why = f"{want.why}, and whether one could be reused is not known. {cause}"
                    actions[want.label] = ("export", why)
        return actions

    def _action(self, source: Source, want: Want) -> tuple[Action, str]:
        key = want.rule.request.key(source.identity, want.target)
        earlier = find_earlier(self._store, source, want.label, key)
        export = next(iter(earlier.standing), None)
        if export and not (self._recheck and export.is_older):
            return "link", f"{export.uri} already fits the rule"
        if export:
            return "recheck", f"{export.uri} passed check revision {export.revision}"
        for uri, experiment in self._made.setdefault(key, []):
            # A job looks for exports in its source's experiment, and in the watcher's own.
            if experiment in (None, source.experiment_id, *self._store.own_experiments()):
                return "link", f"it is the same model as {uri}, whose export will fit if verified"
        self._made[key].append((source.uri, source.experiment_id))
        return "export", want.why
