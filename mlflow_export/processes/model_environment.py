"""Plans the virtual environment for a model: its own requirements, and the worker's."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from mlflow_export.jobs.environment import CONVERTERS, EnvironmentPlan, files_named
from mlflow_export.processes.logged_requirements import Logged
from mlflow_export.routes import source_route
from mlflow_export.system.hashes import file_hash
from mlflow_export.system.versions import installed_versions, package_of

# Left open, so that the installer finds versions that suit the model's pins.
_WORKER_NEEDS = (
    *("numpy", "pandas", "pillow", "openpyxl", "packaging", "pyyaml", "pydantic>=2.8,<3"),
    *("onnx", "onnxruntime", "chardet>=7.8,<8", "clevercsv>=0.8.5,<0.9", "bytecode>=0.17"),
)
# Later releases refuse NumPy 1 on import, and their metadata does not tell the installer.
_PYARROW = "pyarrow<23"
# The worker loads models of every age with its own MLflow, which has the MLFLOW_ALLOW_* switches.
# Models list chardet because `requests` imports it, and an old one cannot read the samples.
_REPLACED = ("mlflow", "mlflow-skinny", "mlflow-tracing", "chardet")


def plan_environment(
    model: Path, logged: Logged, flavor: str, manager: str, cache: Path
) -> EnvironmentPlan:
    """Models with the same requirements get the same folder."""
    requirements = tuple(line for line in logged.lines if package_of(line) not in _REPLACED)
    named = {(package_of(line) or "").removesuffix("-cpu") for line in requirements}
    route = source_route(flavor)
    wanted = ["onnx-ir", "onnxscript", *route.packages, *route.companions]
    held = installed_versions(name for name in wanted if name in CONVERTERS)
    additions = (
        f"mlflow-skinny=={installed_versions(['mlflow'])['mlflow']}",
        *_WORKER_NEEDS,
        *([] if "pyarrow" in logged.pins else [_PYARROW]),
        *(f"{name}=={version}" for name, version in held.items()),
        *(name for name in dict.fromkeys(wanted) if name not in named and name not in held),
    )
    files = [file_hash(path) for path in files_named(model, requirements)]
    identity = (manager, sys.base_prefix, logged.python, sorted(requirements), additions, files)
    return EnvironmentPlan(
        folder=cache / hashlib.sha256(repr(identity).encode()).hexdigest()[:16],
        model=model,
        manager=manager,
        python=logged.python,
        requirements=requirements,
        additions=additions,
    )
