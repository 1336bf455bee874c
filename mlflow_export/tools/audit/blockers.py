"""Words an error as blockers that read the same in every model, and quote no row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from mlflow_export.errors import ExportError, MismatchError, StoreError
from mlflow_export.records.audits import Blocker, ModelAudit, TargetAudit, VersionAudit
from mlflow_export.records.causes import causes_of

_MISSING_MODULE = re.compile(r"No module named '([A-Za-z_]\w*)")
# Another library's message, or the model's own, may quote the input example. Its type stays.
_FOREIGN = re.compile(r"((?:^|: |\()[A-Za-z_]\w*|\w*(?:Error|Exception)):(?: .*|$)")
_PARTICULAR = re.compile(
    r"""(?<!flavor )(?<!\w)'[^']*'(?! extra)|"[^"]*"|\[[^\]]*\]"""
    r"|(?:\w+:/|(?<![\w.])/)[^\s,)]*[^\s,):.]"
    r"|(?<![\w.=])(?<!limit of )-?\d+(?:[.,]\d+)*(?:e[+-]?\d+)?\b"
)


def blockers_of(error: ExportError, was_compared: bool = False) -> tuple[Blocker, ...]:
    if was_compared and isinstance(error, MismatchError):
        what = "The export's answers differ from the source's"
        return (Blocker(kind="mismatch", what=what, advice="See docs/check.md."),)
    found = []
    for kind, what, advice, where in causes_of(error):
        if kind != "other":
            found.append(Blocker(kind=kind, what=_own_words(what), advice=advice, where=where))
        elif module := _MISSING_MODULE.search(what):
            what = f"The module {module[1]} is not installed"
            advice = "Install it, or add --env-manager uv."
            found.append(Blocker(kind="package", what=what, advice=advice))
        else:
            found.append(Blocker(kind=kind, what=gist(what), advice=_advice(error)))
    return tuple(dict.fromkeys(found))


def unreadable(error: ExportError) -> Blocker:
    if isinstance(error, StoreError):
        what = "MLflow did not hand over the model"
        return Blocker(kind="store", what=what, advice="Repeat the audit; --json has the error.")
    return Blocker(
        kind="files",
        what="The model's files cannot be read",
        advice="Check that they still exist, and that you may read the model and its experiment.",
    )


def gist(text: str) -> str:
    """The first line, without names, paths and numbers."""
    line = re.sub(r"^models:/.*/\d+ ", "The source ", text.strip().partition("\n")[0])
    return _PARTICULAR.sub("…", _own_words(line)).rstrip(".")


def ranked(models: Sequence[ModelAudit]) -> list[ModelAudit]:
    """With each blocker's count of models, and each target's blockers in that order."""
    counts = Counter(what for m in models for what in {b.what for _, _, b in m.blocked()})

    def of_target(target: TargetAudit) -> TargetAudit:
        counted = (b.model_copy(update={"models": counts[b.what]}) for b in target.blockers)
        ordered = sorted(counted, key=lambda blocker: (-blocker.models, blocker.what))
        return target.model_copy(update={"blockers": tuple(ordered)})

    def of_version(version: VersionAudit) -> VersionAudit:
        return version.model_copy(update={"targets": tuple(map(of_target, version.targets))})

    return [m.model_copy(update={"versions": tuple(map(of_version, m.versions))}) for m in models]


def _advice(error: ExportError) -> str:
    """A message's advice is its last line. Those between may be about rows."""
    _, *rest = str(error).splitlines() or [""]
    return re.sub(r"(?<!\w)'[^']*'(?<!\]')", "…", _own_words(rest[-1].strip())) if rest else ""


def _own_words(line: str) -> str:
    cut = _FOREIGN.sub(r"\1", line)
    return cut + ")" * (cut.count("(") - cut.count(")"))
