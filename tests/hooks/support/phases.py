"""Names the step of its work that a watcher is at, from the request that it sends."""

CLAIM = "claiming"
ANNOUNCE = "tagging the version as running"
WORKERS = "sampling, converting or checking"
START_RUN = "creating the run"
CREATE = "creating the export"
UPLOAD = "uploading the export"
METRICS = "logging its metrics and outputs"
READY = "setting it READY"
LINK_MODEL = "pointing the logged model to it"
LINK_VERSION = "pointing the version to it"
DESCRIBE = "writing links for the UI"
REPORT = "uploading the report"
END_RUN = "ending the run"
VERDICT = "tagging the version with the verdict"
OPEN = "creating the address"
REGISTER = "registering the export"
ALIAS = "moving the alias"
STAGE = "moving the stage"
TWIN = "deleting a version that was registered twice"
NOTICE = "saying that the address is behind, or no longer"
RELEASE = "releasing a claim"

CONVERTING = (WORKERS, START_RUN, CREATE, UPLOAD, METRICS, READY)
"""After a kill in one of these, the conversion starts again."""
LINKING = (LINK_MODEL, LINK_VERSION, DESCRIBE, REPORT, END_RUN, VERDICT)
ALL = (
    *(CLAIM, ANNOUNCE, *CONVERTING, *LINKING),
    *(OPEN, REGISTER, ALIAS, STAGE, TWIN, NOTICE, RELEASE),
)

_BY_ENDPOINT = {
    "runs/log-parameter": CLAIM,
    "runs/log-batch": METRICS,
    "runs/outputs": METRICS,
    "logged-models": CREATE,
    "registered-models/create": OPEN,
    "registered-models/alias": ALIAS,
    "model-versions/create": REGISTER,
    "model-versions/update": DESCRIBE,
    "model-versions/transition-stage": STAGE,
    "model-versions/delete": TWIN,
}


def phase_of(method, path, body):
    """None for a read, and for a write that is of no interest."""
    endpoint = path.partition("?")[0].partition("/mlflow/")[2]
    if method == "GET":
        return None
    if method == "PUT":
        return UPLOAD if "/models/" in path else REPORT
    if endpoint in _BY_ENDPOINT:
        return _BY_ENDPOINT[endpoint]
    if endpoint.endswith(("/set-tag", "/delete-tag", "/tags")):
        return _of_tag(endpoint, body)
    if method == "PATCH" and endpoint.startswith("logged-models/"):
        return READY
    if b"claims-" in body:  # the ledger's runs
        return None
    return {"runs/create": START_RUN, "runs/update": END_RUN}.get(endpoint)


def _of_tag(endpoint, body):
    if b"mlflow.note.content" in body:
        return DESCRIBE
    if b'"export_behind_' in body:
        return NOTICE
    if b'"export_status_' in body:
        return ANNOUNCE if b'"running' in body else VERDICT
    if b'"mlflow_export_onnx' in body:
        return LINK_VERSION if endpoint.startswith("model-versions") else LINK_MODEL
    return RELEASE if endpoint == "runs/set-tag" and b'"value": "0"' in body else None
