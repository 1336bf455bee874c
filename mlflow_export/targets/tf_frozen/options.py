from __future__ import annotations

from mlflow_export.targets.contract import TargetOptions


class Options(TargetOptions):
    """The graph is chosen by `source.tags` and `source.signature_key`."""
