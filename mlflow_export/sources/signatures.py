"""Chooses among the signatures of a SavedModel or a TFLite file."""

from __future__ import annotations

from collections.abc import Collection

from mlflow_export.errors import UsageError

SERVE = "serve"
SERVING_DEFAULT = "serving_default"


def choose_signature(known: Collection[str], wanted: str | None) -> str:
    if not known:
        raise UsageError(
            "The SavedModel has no signature, so nothing says what to call.\n"
            "Save it with tf.saved_model.save(model, path, signatures=...)."
        )
    if wanted is None and len(known) == 1:
        return next(iter(known))
    if (key := wanted or SERVING_DEFAULT) in known:
        return key
    raise UsageError(
        f"The model has no signature '{key}'.\n"
        f"Set source.signature_key to one of: {', '.join(known)}."
    )
