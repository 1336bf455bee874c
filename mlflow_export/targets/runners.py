"""Opens an export's files for running, whatever its target."""

from __future__ import annotations

import re
from pathlib import Path

from mlflow_export.errors import ExportError, UnsupportedError, summarize
from mlflow_export.records.manifest import Manifest
from mlflow_export.routes import target_route
from mlflow_export.runtime.runner import Runner
from mlflow_export.system import dotted

# How ONNX Runtime and OpenVINO's CPU plug-in say that they lack an operator.
_NO_KERNEL = re.compile(
    "NOT_IMPLEMENTED|is not a registered function/op|Unsupported operation of type|doesn't support"
)


def open_runners(
    folder: Path, manifest: Manifest, scratch: Path | None = None, device: str | None = None
) -> list[Runner]:
    """One for each build that can run here. The last is the most faithful to what is shipped."""
    described = manifest.model_dump(mode="json")
    try:
        if (lister := target_route(manifest.target).runners) is not None:
            return list(dotted.load(lister)(folder, described, scratch, device))
        return [dotted.load(f"mlflow_export.runtime.{manifest.runner}")(folder, described)]
    except ExportError:
        raise
    except Exception as error:
        if _NO_KERNEL.search(str(error)):
            raise UnsupportedError(
                f"This target's runtime lacks an operator of the graph: {summarize(error)}\n"
                "Try another target, or replace that operator in the model."
            ) from error
        raise ExportError(f"The export's files do not load: {summarize(error)}") from error
