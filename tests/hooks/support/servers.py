"""Real MLflow servers on loopback, and a proxy that stands between one and the watcher."""

import contextlib
import http.client
import http.server
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
import pytest
import requests
from cryptography.fernet import Fernet

from tests.support import basic_auth
from tests.support.stores import free_port, mlflow_server, serving, wait_for

SECRET = "a secret for tests"


class Server:
    """An `mlflow server` with the store plugin, which wakes whoever listens on `watcher_port`."""

    def __init__(self, folder, database, arguments=(), variables=None):
        self.port, self.watcher_port = free_port(), free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self.webhook_url = f"http://127.0.0.1:{self.watcher_port}/webhook"
        self.watcher_login = {}
        self._folder, self._running = folder, contextlib.ExitStack()
        self._arguments = (
            *("--backend-store-uri", database, "--registry-store-uri", f"export+{database}"),
            *arguments,
        )
        self._variables = (variables or {}) | {
            "MLFLOW_EXPORT_WEBHOOK_URL": self.webhook_url,
            "MLFLOW_EXPORT_WEBHOOK_SECRET": SECRET,
            "MLFLOW_WEBHOOK_SECRET_ENCRYPTION_KEY": Fernet.generate_key().decode(),
            "MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http,https",
            "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true",
            "MLFLOW_WEBHOOK_CACHE_TTL": "0",
        }

    def start(self):
        self._running.enter_context(
            mlflow_server(self._folder, *self._arguments, env=self._variables, port=self.port)
        )

    def kill(self):
        self._running.close()

    @property
    def client(self):
        return mlflow.MlflowClient(self.uri, self.uri)


@contextlib.contextmanager
def on_sqlite(folder, empty_database):
    """Yield a server that MLflow in this process is set to."""
    shutil.copyfile(empty_database, folder / "mlflow.db")
    with _in_use(Server(folder, f"sqlite:///{folder / 'mlflow.db'}")) as server:
        yield server


@contextlib.contextmanager
def on_postgresql(folder):
    """The same with PostgreSQL, artifacts in S3 (moto), and basic auth.

    The watcher's user has what the docs advise: EDIT on the models, and on their experiment.
    """
    with _postgresql(folder) as database, _s3(folder) as variables:
        variables |= basic_auth.server_variables(folder)
        arguments = (*basic_auth.ARGUMENTS, "--artifacts-destination", "s3://artifacts")
        login = basic_auth.login("admin")
        with _in_use(Server(folder, database, arguments, variables), login) as server:
            users = basic_auth.Users(server.uri)
            server.watcher_login = basic_auth.login(users.add("watcher"))
            users.grant("watcher", "EDIT", "registered_model", "*")
            users.grant("watcher", "EDIT", "experiment", server.client.create_experiment("models"))
            yield server


@contextlib.contextmanager
def _in_use(server, variables=None):
    try:
        server.start()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in ({"MLFLOW_TRACKING_URI": server.uri} | (variables or {})).items():
                patch.setenv(name, value)
            patch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
            yield server
    finally:
        server.kill()


@contextlib.contextmanager
def _postgresql(folder):
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs, port = Path(initdb).resolve().parent, str(free_port())
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as data, (folder / "postgresql.log").open("w") as log:
        if user:
            shutil.chown(data, user)
        how = {"user": user, "cwd": data, "stdout": log, "stderr": log}
        setup = ("-D", data, "-U", "mlflow", "-A", "trust", "-E", "UTF8", "--no-sync")
        subprocess.run([programs / "initdb", *setup], check=True, **how)
        address = ("-h", "127.0.0.1", "-p", port)
        process = subprocess.Popen(
            [programs / "postgres", "-D", data, *address, "-F", "-k", ""], **how
        )
        try:
            probe = [programs / "pg_isready", *address, "-U", "mlflow", "-d", "postgres", "-q"]
            wait_for(lambda: subprocess.call(probe) == 0, "PostgreSQL")
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()


@contextlib.contextmanager
def _s3(folder):
    port = str(free_port())
    endpoint = f"http://127.0.0.1:{port}"
    variables = {
        "MLFLOW_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with serving(command, f"{endpoint}/moto-api/", folder / "s3.log", os.environ | variables):
        requests.put(f"{endpoint}/artifacts").raise_for_status()
        yield variables


class Proxy(http.server.ThreadingHTTPServer):
    """Passes each request to `handle(method, path, body, forward)`.

    That returns what `forward()` returns, or a status to answer with instead.
    """

    def __init__(self, upstream, handle=lambda method, path, body, forward: forward()):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.upstream, self.handle, self.requests = urlsplit(upstream).netloc, handle, []
        self.uri = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError | http.client.HTTPException):
            super().handle_error(request, client_address)  # else one side was killed, as intended


class _Forwarding(http.server.BaseHTTPRequestHandler):
    def _pass_on(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward():
            with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
                headers = {k: v for k, v in self.headers.items() if k != "Transfer-Encoding"}
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                return response.status, response.getheader("Content-Type", ""), response.read()

        self.server.requests.append(self.path)
        answer = self.server.handle(self.command, self.path, body, forward)
        status, kind, content = (answer, "text/plain", b"") if isinstance(answer, int) else answer
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _pass_on

    def log_message(self, *_):
        pass
