from __future__ import annotations

from mlflow_export.targets.contract import EmbedOptions


class Options(EmbedOptions):
    pass
