"""The loader that `mlflow.pyfunc.load_model` calls for an export."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import tables
from .packing import by_column
from .params import require_built_in
from .runner import Runner, Tensors
from .session import Session


class DefaultAdapter:
    """Converts between a pyfunc's data and tensors. `calling.adapter` names a replacement."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        self.manifest = manifest

    def before(self, data: Any, params: Mapping[str, Any] | None) -> Mapping[str, Any]:
        require_built_in(self.manifest["calling"].get("params", {}), params)
        if hasattr(data, "toarray"):
            data = tables.from_sparse(data, self.manifest["calling"].get("sparse_gaps", "zero"))
        return tables.to_tensors(data, by_column(self.manifest["inputs"]))

    def after(self, outputs: Tensors, data: Any, params: Mapping[str, Any] | None) -> Any:
        return tables.from_tensors(outputs, self.manifest["calling"], data)


class ExportedModel:
    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / "export.json").read_text("utf-8"))
        # Exports of one release share this package, and the first one's folder may be gone.
        places = sys.modules[__package__].__path__
        if (own := str(folder / "code" / __package__)) not in places:
            places.append(own)
        self._runner: Runner = _sibling(manifest["runner"])(folder, manifest)
        self._session = Session(self._runner, manifest)
        self._index = manifest["calling"].get("index", "any")
        adapter = manifest["calling"]["adapter"]
        self._adapter = (_sibling(adapter) if adapter else DefaultAdapter)(folder, manifest)

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        tables.require_index(data, self._index)
        if hasattr(self._adapter, "predict"):  # it calls the graph, and follows params, itself
            return self._adapter.predict(self._session.run, data, params)
        outputs = self._session.run(self._adapter.before(data, params))
        return self._adapter.after(outputs, data, params)

    def get_raw_model(self) -> Runner:
        return self._runner


def _sibling(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(f".{module}", __package__), attribute)


def _load_pyfunc(path: str, model_config: Any = None) -> ExportedModel:
    return ExportedModel(Path(path))
