"""The files from which MLflow, or a person, makes an environment that serves an export."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from pathlib import Path

import yaml

from mlflow_export.system.versions import installed_versions

# mlflow-skinny has the loader and the scoring server. `mlflow` adds the tracking server's needs:
# PyArrow, SciPy, scikit-learn and Matplotlib.
_LOADER = ("mlflow-skinny", "numpy", "pandas")


def write_environment(folder: Path, packages: Sequence[str]) -> None:
    """`packages` are what the export imports beside the loader's own."""
    pins = [_pinned(package) for package in dict.fromkeys((*_LOADER, *packages))]
    python = platform.python_version()
    (folder / "requirements.txt").write_text("\n".join(pins) + "\n")
    environments = {
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": pins}],
        },
    }
    for name, content in environments.items():
        (folder / name).write_text(yaml.safe_dump(content))


def _pinned(package: str) -> str:
    """One that only the source's own environment had is required in any version."""
    for name, version in installed_versions([package]).items():
        return f"{name}=={version.partition('+')[0]}"  # a local version, as +cpu, is on no index
    return package
