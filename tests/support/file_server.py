"""A web server on the loopback address, which can also misbehave."""

import contextlib
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving_files(files):
    """`files` has, by path, bytes or a function of the handler. `requests` lists the GETs."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path.partition("?")[0])
            self.send_response(404 if content is None else 200)
            if isinstance(content, bytes):
                self.send_header("Content-Length", str(len(content)))
                self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.end_headers()

        def do_GET(self):
            server.requests.append(path := self.path.partition("?")[0])
            with contextlib.suppress(ConnectionError):
                if callable(content := files.get(path, b"")):
                    content(self)
                else:
                    self.do_HEAD()
                    self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
