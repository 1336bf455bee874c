"""Where the commands and the public functions can run."""

from __future__ import annotations

import sys

from mlflow_export.errors import UsageError


def require_posix() -> None:
    if sys.platform == "win32":
        raise UsageError(
            "mlflow-export does not run on Windows, because its workers need POSIX process groups "
            "and file locks.\nRun it in WSL 2 or in a Linux container. Loading an export with "
            "mlflow.pyfunc.load_model needs neither."
        )
