"""Answers as those of MLflow's TensorFlow and Keras pyfuncs do that return no plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .pyfunc import DefaultAdapter
from .runner import Tensors


class TensorFlowPyfuncAdapter(DefaultAdapter):
    def after(self, outputs: Tensors, data: Any, params: Mapping[str, Any] | None) -> Any:
        settings = self.manifest["calling"]["settings"]
        if settings.get("bytes"):
            outputs = {
                name: np.char.encode(array, "utf-8").astype(object)
                if array.dtype.kind == "U"
                else array
                for name, array in outputs.items()
            }
        if settings.get("lists"):  # the wrapper of TensorFlow 1 estimators
            columns = {
                name: array.ravel() if array.shape[1:2] == (1,) else array.tolist()
                for name, array in outputs.items()
            }
            return pd.DataFrame(columns) if isinstance(data, pd.DataFrame) else columns
        answer = super().after(outputs, data, params)
        # The keras flavor makes one array of several outputs, and raises if their shapes differ.
        if settings.get("stack") and len({array.shape for array in answer}) == 1:
            return np.stack(answer)
        return tuple(answer) if settings.get("tuple") else answer
