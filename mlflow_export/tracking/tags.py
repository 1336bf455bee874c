"""The tags that link sources and exports. They have no dots, which Unity Catalog rejects."""

SOURCE = "mlflow_export_source"
TARGET = "mlflow_export_target"
KEY = "mlflow_export_key"
LABEL = "mlflow_export_label"
IDENTITY = "mlflow_export_identity"
"""On an export: its source's model id or content hash, which outlives the source's URI."""
CHECK = "mlflow_export_check"
"""On an export: its check in short, as JSON, so that listing needs no download."""
NOTES = "mlflow_export_notes"
"""On an export: what its converter had to say, a line each."""
CONTENT = "mlflow_export_content"
"""On a file or folder that was logged to have a source to link to: its content hash."""
ORIGIN = "mlflow_export_origin"
BENCH = "mlflow_export_bench"
"""On a run of `bench`: the label of what it measured."""

PREFIX = "mlflow_export_"


def pointer(label: str) -> str:
    """On a source: the tag whose value is the URI of its export with this label."""
    return PREFIX + label
