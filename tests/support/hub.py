"""A stand-in for Hugging Face, which serves one folder as the repository some/tiny."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEIGHTS = "model.safetensors"
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._reply()

    def do_GET(self):
        if data := self._reply():
            self.wfile.write(self.server.spoil(data) if self.path.endswith(WEIGHTS) else data)

    def _reply(self):
        repository, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        server, commit = self.server, COMMITS.get(revision, revision)
        path = (server.earlier if commit == COMMITS["v1"] else server.folder) / name
        start = int(self.headers.get("Range", "=0").partition("=")[2].rstrip("-"))
        server.requests.append((self.command, path.name, start))
        data, headers = b"", {"X-Repo-Commit": commit}
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            status, headers["X-Error-Code"] = 401, "GatedRepo"
        elif repository != "/some/tiny":
            status, headers["X-Error-Code"] = 401, "RepoNotFound"
        elif commit not in COMMITS.values():
            status, headers["X-Error-Code"] = 404, "RevisionNotFound"
        elif not path.exists():
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        else:
            digest = hashlib.sha256 if path.name == WEIGHTS else hashlib.sha1
            status, headers["ETag"] = 206 if start else 200, digest(path.read_bytes()).hexdigest()
            data = path.read_bytes()[start:]
        self.send_response(status)
        for header in (*headers.items(), ("Content-Length", len(data))):
            self.send_header(*header)
        self.end_headers()
        return data

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, cache):
    """Its `env` leads a command to it. `earlier` is the folder of the tag v1."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.token, server.spoil = folder, [], "", bytes
        server.cache, server.earlier = cache, folder
        address = f"http://127.0.0.1:{server.server_port}"
        server.env = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(cache)}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
