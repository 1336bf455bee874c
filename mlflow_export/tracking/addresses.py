"""An address is a registered model that we created, whose versions are verified exports."""

from __future__ import annotations

from typing import Any

from mlflow_export.tracking import tags


def is_address(registered_model: Any) -> bool:
    """Whether we created this registered model. A search result of Unity Catalog cannot tell."""
    return tags.REGISTERED_FROM in registered_model.tags
