"""Why a call to MLflow failed, and what to do next.

MLflow wraps most errors, and keeps only their text, so that is what tells them apart.
"""

from __future__ import annotations

import re
import tempfile

from mlflow_export.errors import summarize
from mlflow_export.system import disks

NO_LOGGED_MODELS = (
    "the server has no logged models, which exports are stored as. It is older than MLflow 3, or "
    "is not an MLflow server.\nUpgrade it, or check MLFLOW_TRACKING_URI. Until then, "
    "`convert --no-publish --output-dir DIR` makes the exports without storing them."
)
BAD_URI = (
    "Correct MLFLOW_TRACKING_URI or MLFLOW_REGISTRY_URI. It starts with a scheme such as https://, "
    "and any / \\ ? # [ ] or @ in its password is percent-encoded."
)

_STATUS = re.compile(
    r"error code (\d{3}) !=|too many (\d{3}) error responses|\b(\d{3}) (?:Client|Server) Error"
)
_FROM_A_SERVER = re.compile(r"RestException|HTTPError|API request to")
_AGAIN = "; then repeat the call."
# The first that matches is the cause. `<503>` stands for an HTTP status.
_ADVICE = {
    r"<507>|QUOTA_EXCEEDED|QuotaExceeded|StorageFull": (
        f"The store is full, or at its quota. Make room there, or raise the quota{_AGAIN}"
    ),
    r"<401>|UNAUTHENTICATED|(?i:authentication failed)|Access denied for user|InvalidAccessKeyId"
    r"|SignatureDoesNotMatch|ExpiredToken|NoCredentialsError": (
        "The credentials are missing, wrong or expired. For an MLflow server, set "
        "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN; a "
        "database or a bucket has its own."
    ),
    r"Invalid Host header": (
        "The server does not answer to this host name. Add it to the server's --allowed-hosts."
    ),
    r"<403>|PERMISSION_DENIED|AccessDenied": (
        "These credentials lack the right to do this. Ask for it, or use another user's."
    ),
    r"must be in the 'active'|in deleted state|deleted experiment": (
        "The experiment or the run was deleted. Restore it with `mlflow experiments restore` or "
        "`mlflow runs restore`, or repeat the call, which then writes to another experiment."
    ),
    r"<413>": f"A proxy before the server refuses a request of this size. Raise its limit{_AGAIN}",
    r"<429>|REQUEST_LIMIT_EXCEEDED|RESOURCE_EXHAUSTED": f"The server limits requests. Wait{_AGAIN}",
    r"<5\d\d>": (
        "The server, or a proxy before it, has a fault. Its log says which: often it is "
        f"restarting, or the disk of its artifacts or its database is full. Correct that{_AGAIN}"
    ),
    r"mlflow-artifacts/.*(?:Connection aborted|Broken pipe)": (
        "The server broke off the transfer, as it does when the disk of its artifacts is full, or "
        f"when it restarts. Its log says which. Correct that{_AGAIN}"
    ),
    r"InvalidUrl|unsupported URI|NoSuchModuleError|Could not parse SQLAlchemy URL": BAD_URI,
    r"SSLError|CERTIFICATE_VERIFY_FAILED": (
        "The TLS connection failed. Check the URI's scheme, and name a private authority's "
        "certificate in MLFLOW_TRACKING_SERVER_CERT_PATH."
    ),
    r"Connection(?:Error| refused| reset| aborted| broken)|NameResolutionError|(?i:timed out)"
    r"|timeout exception|could not translate host|Can't connect|closed the connection": (
        f"The server does not answer. Check that it is up, and MLFLOW_TRACKING_URI{_AGAIN}"
    ),
    r"error code 40[45] !=|not in a valid JSON format": (
        "The answer is not MLflow's. Check MLFLOW_TRACKING_URI, and any proxy before the server."
    ),
    r"PermissionError|Read-only file system|readonly database|unable to open database": (
        f"This user cannot write to the store's files. Check their path and permissions{_AGAIN}"
    ),
    r"database is locked": f"Another process holds the SQLite database. Let it finish{_AGAIN}",
}


def explain(error: BaseException) -> str:
    """The error in short, and on a second line its cause and the next step."""
    if lacks_logged_models(error):
        return NO_LOGGED_MODELS
    return f"{summarize(error)}\n{advice(error) or 'It is safe to repeat the call.'}"


def advice(error: BaseException) -> str | None:
    text = _whole_text(error)
    if disks.says_full(text):
        return _full_disk(text)
    text += "".join(f"<{''.join(groups)}>" for groups in _STATUS.findall(text))
    return next((what for sign, what in _ADVICE.items() if re.search(sign, text)), None)


def lacks_logged_models(error: BaseException) -> bool:
    """MLflow 3 answers in JSON for a model that it lacks; MLflow 2 with its web page for 404."""
    text = str(error)
    is_unknown = re.search(r"error code 40[45] !=|^ENDPOINT_NOT_FOUND", text)
    return is_unknown is not None and "/logged-models" in text


def _full_disk(text: str) -> str:
    if _FROM_A_SERVER.search(text):
        return f"The server's disk is full. Make room on it{_AGAIN}"
    if re.search(r"sqlite3|psycopg|(?i:mysql)", text):
        return f"The disk of MLflow's database is full. Make room on it{_AGAIN}"
    if disks.is_scratch_full() or "downloading" in text:
        return f"The disk is full. {disks.scratch_advice()}"
    if "Disk quota" in text:  # which no look at the disk shows
        return (
            "Your disk quota is used up. Make room in the store's artifact folder, or in "
            f"{tempfile.gettempdir()}, which TMPDIR moves{_AGAIN}"
        )
    return f"The disk of the store's artifacts is full. Make room on it{_AGAIN}"


def _whole_text(error: BaseException) -> str:
    """With what it was raised from, but not what merely was being handled at the time."""
    parts, link = [], error
    for _ in range(8):
        parts.append(f"{type(link).__name__}: {link}")
        if link.__cause__ is None:
            break
        link = link.__cause__
    return "\n".join(parts)
