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

FILE = "export_source_file"
"""On a logged model file: its SHA-256, which finds it whatever code it was logged with."""
REVISION = "export_check_revision"
"""On an export: the latest revision of the check that it passed. Without the tag, 1."""
FAILED = "export_check_failed"
"""On an export: why it failed a recheck."""
LIBRARIES = "export_libraries"
"""On an `android` export: the size of each library, as JSON."""
REPLACES = "export_replaces"
"""On an export: the URIs of those that failed a recheck, which its maker may not get to mark."""

PREFIX = "mlflow_export_"
"""The pointers'. New tags stay out of it, so that no reader takes one for a link."""
STATUS_PREFIX = "export_status_"
"""On a version, with a label: what a watcher last did about it."""


def pointer(label: str) -> str:
    """On a source: the tag whose value is the URI of its export with this label."""
    return PREFIX + label
