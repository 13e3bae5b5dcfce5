"""Downloads, against a loopback server that misbehaves."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from triton_dev import download
from triton_runtime.base.errors import Error

CONTENT = b"weights"
PIN = {"repo": "a/b", "revision": "c", "path": "d e", "sha256": hashlib.sha256(CONTENT).hexdigest()}
GOOD = (200, CONTENT, {})


@pytest.fixture
def hub(monkeypatch):
    """Fill `replies` with (status, body, headers). `requests` gets (path, authorization)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Authorization"]))
            status, body, headers = server.replies.pop(0)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.requests, server.pauses = [], [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("HF_TOKEN", "dummy")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", server.pauses.append)
        yield server
        server.shutdown()


def test_passing_faults_are_retried(hub, tmp_path):
    hub.replies += [(503, b"", {}), (200, CONTENT[:3], {"Content-Length": len(CONTENT)}), GOOD]
    download.hub_file(PIN, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_a_rate_limit_is_waited_out(hub, tmp_path):
    hub.replies += [(429, b"", {"Retry-After": "40"}), GOOD]
    download.hub_file(PIN, tmp_path / "file")
    assert ((tmp_path / "file").read_bytes(), hub.pauses) == (CONTENT, [40])


def test_the_token_does_not_follow_a_redirect(hub, tmp_path):
    hub.replies += [(302, b"", {"Location": "/elsewhere"}), GOOD]
    download.hub_file(PIN, tmp_path / "file")
    assert hub.requests == [("/a/b/resolve/c/d%20e", "Bearer dummy"), ("/elsewhere", None)]


@pytest.mark.parametrize(
    ("replies", "complaint"),
    [
        ([(200, b"altered", {})], "file arrived with SHA-256 .* but its pin says"),
        ([(404, b"", {})], "cannot download file .* 404"),
        ([(500, b"", {})] * 3, "cannot download file .* 500"),
    ],
)
def test_a_failure_is_named_and_leaves_nothing(hub, tmp_path, replies, complaint):
    hub.replies += replies
    with pytest.raises(Error, match=complaint):
        download.hub_file(PIN, tmp_path / "file")
    assert (hub.replies, list(tmp_path.iterdir())) == ([], [])


def test_a_wheel_with_another_hash_is_refused(tmp_path):
    with pytest.raises(Error, match=r"(?i)cannot download six-1.17.0.*do not match the hashes"):
        download.wheel({**PIN, "file": "six-1.17.0-py2.py3-none-any.whl"}, tmp_path / "six.whl")
    assert list(tmp_path.iterdir()) == []
