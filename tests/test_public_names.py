import inspect

import mlflow_export

# Programs are written against these. Add to them; never remove or reorder.
FUNCTIONS = {
    "audit": "pattern to options",
    "bench": "model samples options",
    "capture": "script to args path_map register options output_dir zip_file upload_arrays",
    "download": "model target output_dir",
    "export": "model to samples normalization labels options output_dir force register publish",
    "list_exports": "model",
    "prune": "pattern older_than yes",
    "reconcile": "rules jobs ray recheck",
    "verify": "export device samples",
}
RESULTS = {
    "CaptureResult",
    "Check",
    "Export",
    "ExportResult",
    "Measurement",
    "ModelAudit",
    "PruneResult",
}
ERRORS = {"ExportError", "NotVerifiedError", "StoreError", "UsageError"}


def test_public_names_and_arguments_are_pinned():
    assert set(mlflow_export.__all__) == {*FUNCTIONS, *RESULTS, *ERRORS}
    for name, arguments in FUNCTIONS.items():
        assert " ".join(inspect.signature(getattr(mlflow_export, name)).parameters) == arguments
    for name in RESULTS:
        assert inspect.isclass(getattr(mlflow_export, name))
    for name in ERRORS:
        assert issubclass(getattr(mlflow_export, name), mlflow_export.ExportError)
