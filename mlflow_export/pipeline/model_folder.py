"""Completes a checked export as an MLflow model that loads without this package."""

from __future__ import annotations

import hashlib
import platform
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from mlflow_export import runtime
from mlflow_export.jobs.record import Recording
from mlflow_export.pipeline.golden_request import write_golden_request
from mlflow_export.pipeline.requirements import write_environment
from mlflow_export.records.manifest import MANIFEST_FILE, Manifest
from mlflow_export.routes import TARGETS, TargetRoute
from mlflow_export.system.hashes import folder_hashes
from mlflow_export.system.versions import installed_versions

_PAPERWORK = {
    *(MANIFEST_FILE, "MLmodel", "code", "golden", "metadata", "registered_model_meta"),
    *("conda.yaml", "python_env.yaml", "requirements.txt"),
    *("input_example.json", "serving_input_example.json"),
}


def seal(
    folder: Path,
    manifest: Manifest,
    recording: Recording,
    model_id: str | None = None,
    run_id: str | None = None,
) -> None:
    """Add the MLmodel file, the loader and its requirements, and then the hash of every file."""
    route = TARGETS[manifest.target]
    flavors: dict[str, Any] = {
        "mlflow_export": {"target": manifest.target, "label": manifest.label}
    }
    if manifest.runner is not None:
        flavors["python_function"] = {
            "loader_module": f"{_copy_runtime(folder)}.pyfunc",
            "code": "code",
            "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
            "python_version": platform.python_version(),
        }
        write_environment(folder, (*route.runtime_packages, *recording.requirements))
        write_golden_request(folder, manifest, recording.mlmodel.get("signature"))
    if route.flavors is not None:
        flavors |= route.flavors(manifest.converters)
    description = {
        "flavors": flavors,
        "mlflow_version": installed_versions(["mlflow"]).get("mlflow"),
        "model_id": model_id,
        "model_size_bytes": sum(p.stat().st_size for p in folder.rglob("*") if p.is_file()),
        "model_uuid": uuid.uuid4().hex,
        "run_id": run_id,
        "utc_time_created": str(datetime.now(UTC).replace(tzinfo=None)),
    }
    if model_id is None:  # it is not published
        del description["model_id"], description["run_id"]
    (folder / "MLmodel").write_text(yaml.safe_dump(description | recording.mlmodel), "utf-8")
    (folder / MANIFEST_FILE).unlink()
    manifest.model_copy(update={"files": folder_hashes(folder)}).write(folder)


def payload_bytes(folder: Path, route: TargetRoute | None = None) -> int:
    """The size of what is deployed, of a source or of an export to `route`."""
    files = list(folder.glob(route.deployed) if route and route.deployed else ()) or [
        path
        for path in folder.rglob("*")
        if path.is_file() and path.relative_to(folder).parts[0] not in _PAPERWORK
    ]
    return sum(path.stat().st_size for path in files)


def _copy_runtime(folder: Path) -> str:
    """Return the copy's package name.

    It holds a hash of the code, because two models whose loaders share a name would silently
    share the first one's code in a process that loads both.
    """
    modules = sorted(Path(runtime.__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(p.name.encode() + p.read_bytes() for p in modules))
    package = f"mlflow_export_runtime_{digest.hexdigest()[:12]}"
    (folder / "code" / package).mkdir(parents=True)
    for module in modules:
        shutil.copyfile(module, folder / "code" / package / module.name)
    return package
