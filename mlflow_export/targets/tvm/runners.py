"""Choose what the check runs for a `tvm` export. The last runner is the one reported."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.tvm_runner import TvmRunner


def linux_runners(
    folder: Path, manifest: Mapping[str, Any], scratch: Path | None, device: str | None
) -> list[Runner]:
    """Return the runners that must all agree with the source; `scratch` holds the host twins."""
    if (system := manifest["details"].get("platform")) is None:
        return [TvmRunner(folder, manifest)]
    # Not at the top: the compiler's imports take longer than the check of a small host library.
    from mlflow_export.targets.tvm.android.runners import runners_for

    runners = runners_for([system], folder, manifest, scratch)
    if system == f"linux-{platform.machine()}":
        runners.sort(key=lambda runner: runner.executed_on == "host")
    return runners
