"""The pyfunc of a detector, whose graph has room for the most boxes in every image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .pyfunc import DefaultAdapter
from .runner import Tensors


class DetectionAdapter(DefaultAdapter):
    def after(self, outputs: Tensors, data: Any, params: Mapping[str, Any] | None) -> Any:
        """Trims to the boxes of the image that has the most."""
        most = int(outputs["count"].max(initial=0))
        return {name: own if own.ndim == 1 else own[:, :most] for name, own in outputs.items()}
