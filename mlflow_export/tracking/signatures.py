"""Gives the copy that goes to Unity Catalog a signature with inputs and outputs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import DYNAMIC, MANIFEST_FILE, Manifest, TensorSpec
from mlflow_export.system.hashes import file_hash


def complete_signature(folder: Path, uri: str, registry: str) -> None:
    """Add what the MLmodel file in `folder` lacks: from its manifest, if it is an export."""
    description = yaml.safe_load((folder / "MLmodel").read_text("utf-8"))
    signature = description.get("signature") or {}
    if signature.get("inputs") and signature.get("outputs"):
        return
    manifest = Manifest.read(folder) if "mlflow_export" in description["flavors"] else None
    inputs = signature.get("inputs") or _inputs(manifest)
    if inputs is None:
        raise UnsupportedError(
            f"{registry} takes only models with a signature. {uri} has none, and its inputs are "
            "not known.\nLog the source with a signature or an input example."
        )
    outputs = signature.get("outputs") or _outputs(manifest)
    description["signature"] = signature | {"inputs": inputs, "outputs": outputs}
    (folder / "MLmodel").write_text(yaml.safe_dump(description), "utf-8")
    if manifest is not None:
        hashes = manifest.files | {"MLmodel": file_hash(folder / "MLmodel")}
        stored = json.loads((folder / MANIFEST_FILE).read_text("utf-8")) | {"files": hashes}
        (folder / MANIFEST_FILE).write_text(json.dumps(stored, indent=2) + "\n", "utf-8")


def _inputs(manifest: Manifest | None) -> str | None:
    """None where an adapter stands between the caller's data and the graph."""
    if manifest is None or manifest.calling.adapter is not None:
        return None
    specs = manifest.inputs_by_column
    if all(spec.columns for spec in specs):  # the loader checks their values
        return _columns(dict.fromkeys(name for spec in specs for name in spec.columns or ()))
    return _tensors(specs, manifest, named=len(specs) > 1)


def _outputs(manifest: Manifest | None) -> str:
    """MLflow does not enforce outputs, so `any` serves for those that are no plain tensors."""
    if manifest is None or (calling := manifest.calling).adapter is not None:
        return _columns([None])
    by_name = {spec.name: spec for spec in manifest.outputs}
    specs = [by_name[name] for name in calling.returned or by_name]
    if calling.returns == "dict":
        return _tensors(specs, manifest, named=True)
    if calling.returns == "tensor":
        return _tensors(specs[:1], manifest, named=False)
    return _columns(calling.frame_columns or [spec.name for spec in specs])


def _columns(names: Iterable[str | None]) -> str:
    return json.dumps([_named({"type": "any", "required": True}, name) for name in names])


def _tensors(specs: Sequence[TensorSpec], manifest: Manifest, named: bool) -> str:
    def described(spec: TensorSpec) -> dict[str, Any]:
        is_text = spec.dtype == "string" or spec.categories is not None
        shape = list(spec.shape)
        if manifest.calling.batched:  # the loader splits and pads rows
            shape[:1] = [DYNAMIC]
        tensor = {"dtype": "str" if is_text else spec.source_dtype or spec.dtype, "shape": shape}
        return _named({"type": "tensor", "tensor-spec": tensor}, spec.name if named else None)

    return json.dumps([described(spec) for spec in specs])


def _named(spec: dict[str, Any], name: str | None) -> dict[str, Any]:
    return spec if name is None else spec | {"name": name}
