"""Loopback servers that misbehave on request: a proxy for the real S3 server, and a fake Hub."""

import hashlib
import http.client
import json
import re
import threading
import urllib.parse
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: dict

    def is_for(self, name):
        return self.method == "GET" and self.path.endswith(name)

    @property
    def start(self):
        return int(re.match(r"bytes=(\d+)", self.headers.get("range", "bytes=0"))[1])


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    then: str = "close"
    """After `cut_at` bytes: close, stall or trickle."""


class Server(ThreadingHTTPServer):
    """`fault(request, answer)` stands between the client and the honest `answer(request)`."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.fault, self.requests = answer, None, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.stopping = threading.Event()

    def downloads(self, name):
        return [request for request in self.requests if request.is_for(name)]

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        server.requests.append(request)
        reply = server.fault(request, server.answer) if server.fault else server.answer(request)
        self.send_response_only(reply.status)
        for name, value in (reply.headers | {"content-length": len(reply.body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
        if reply.cut_at is not None:
            self.close_connection = True
            if reply.then == "stall":
                server.stopping.wait()
            for byte in reply.body[reply.cut_at :] if reply.then == "trickle" else ():
                if not server.stopping.wait(0.1):
                    self.wfile.write(bytes([byte]))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def listening(answer):
    with Server(answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


def forwarding_to(endpoint):
    """The Host header goes on unchanged, since the signature covers it."""

    def answer(request):
        connection = http.client.HTTPConnection(endpoint.removeprefix("http://"))
        connection.request(request.method, request.path, headers=request.headers)
        reply = connection.getresponse()
        headers = {k.lower(): v for k, v in reply.getheaders() if k != "Transfer-Encoding"}
        body = reply.read()
        connection.close()
        return Reply(reply.status, body, headers)

    return answer


def ranged(request, body):
    if "range" not in request.headers:
        return Reply(200, body)
    start, last = map(int, re.findall(r"\d+", request.headers["range"]))
    headers = {"content-range": f"bytes {start}-{last}/{len(body)}"}
    return Reply(206, body[start : last + 1], headers)


def git_id(body):
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


def is_lfs(path):
    return path.endswith((".bin", ".onnx", ".safetensors", "_data"))


class FakeHub:
    """Repositories under org/. As on the real Hub, large files are on another server."""

    def __init__(self):
        self.commits, self.repositories, self.file_server = {}, {}, None
        self.lost_commit = None

    def push(self, files, revision="main", repo="org/repo"):
        files = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
        commit = git_id(repr((len(self.commits), revision)).encode())
        self.commits[commit] = files
        self.repositories.setdefault(repo, {}).update({revision: commit, commit: commit})
        return commit

    def _entry(self, path, body):
        entry = {"type": "file", "path": path, "size": len(body), "oid": git_id(body)}
        lfs = {"oid": hashlib.sha256(body).hexdigest(), "size": len(body), "pointerSize": 130}
        return entry | ({"lfs": lfs} if is_lfs(path) else {})

    def answer(self, request):
        route = r"/(?:api/models/)?(org/[\w-]+)/(revision|tree|resolve)/([^/?]+)/?([^?]*).*"
        found = re.fullmatch(route, request.path)
        if not found or found[1] not in self.repositories:
            return Reply(401, headers={"x-error-code": "RepoNotFound"})
        repo, action, revision, path = map(urllib.parse.unquote, found.groups())
        if (commit := self.repositories[repo].get(revision)) is None:
            return Reply(404, headers={"x-error-code": "RevisionNotFound"})
        files = self.commits[commit]
        if action == "revision":
            sha = self.lost_commit or commit
            return Reply(200, json.dumps({"id": repo, "sha": sha}).encode())
        if action == "tree":
            return Reply(200, json.dumps([self._entry(*item) for item in files.items()]).encode())
        if is_lfs(path):
            location = f"{self.file_server.url}/{commit}/{path}?Signature=signed-secret"
            return Reply(302, headers={"location": location})
        reply = ranged(request, files[path])
        reply.headers["x-repo-commit"] = commit
        return reply

    def answer_for_file(self, request):
        with suppress(KeyError):
            _, commit, path = request.path.partition("?")[0].split("/", 2)
            return ranged(request, self.commits[commit][path])
        return Reply(404)
