"""Against a stand-in for Hugging Face."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.language import Tiny, stages

WEIGHTS = "model.safetensors"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._reply()

    def do_GET(self):
        if data := self._reply():
            self.wfile.write(self.server.spoil(data) if self.path.endswith(WEIGHTS) else data)

    def _reply(self):
        server, path = self.server, self.server.folder / self.path.rpartition("/")[2]
        start = int(self.headers.get("Range", "=0").partition("=")[2].rstrip("-"))
        server.requests.append((self.command, path.name, start))
        data, headers = b"", {"X-Repo-Commit": "a" * 40}
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            status, headers["X-Error-Code"] = 401, "GatedRepo"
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


@pytest.fixture
def hub(tiny_llama, processes, nodes):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.token, server.spoil = tiny_llama, [], "", bytes
        server.cache = processes.folder / "hub"
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(server.cache),
        }
        processes.config(stages("hf:some/tiny", nodes[0]))
        server.chat = lambda **more: processes.run("chat", "Hi", "--max-tokens=3", **own, **more)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_download_resumes_in_a_later_run_and_then_needs_no_network(hub):
    shares = iter([1000, 2000, 0])
    hub.spoil = lambda data: data[: next(shares, None)]
    assert "cannot download some/tiny/model.safetensors" in hub.chat(status=1).stderr
    done = hub.chat()
    assert done.stdout.strip("\n") == Tiny.of().answer("Hi", tokens=3)
    assert " of 0 MB" in done.stderr
    starts = [start for *request, start in hub.requests if request == ["GET", WEIGHTS]]
    assert starts == [0, 1000, 3000, 3000]
    hub.requests.clear()
    assert (hub.chat().stdout, hub.requests) == (done.stdout, [])
    # As if another tool had filled the cache.
    next(hub.cache.rglob("tokenizer_config.json")).unlink()
    assert hub.chat().stdout == done.stdout


def test_a_damaged_download_is_not_kept(hub):
    hub.spoil = lambda data: data[::-1]
    assert "it arrived damaged" in hub.chat(status=1).stderr
    assert all(file.stat().st_size < 10_000 for file in hub.cache.rglob("*"))


@pytest.mark.slow
def test_a_gated_model(hub):
    hub.token = "secret"
    assert "some/tiny is gated" in hub.chat(status=2).stderr
    hub.chat(HF_TOKEN="secret")
