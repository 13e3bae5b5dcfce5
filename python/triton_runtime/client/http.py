"""KServe's HTTP API."""

import http.client
import json
import socket
import urllib.parse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.host.credentials import client_context
from triton_runtime.host.ports import UNIX

ASKING_SECONDS = 5
UNESCAPED = "!$%&'()*+,:;=@[]^{}"


class Unanswered(Error):
    """No whole answer came."""


class TimedOut(Unanswered):
    pass


class Refused(Error):
    """The answer's status is not a success."""

    def __init__(self, cause: str, status: int, location: str | None = None) -> None:
        super().__init__(cause)
        self.status, self.location = status, location


class Restricted(Refused):
    """The API wants a key that we did not send."""


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, host: str, port: int, timeout: float) -> None:
        super().__init__("localhost", port, timeout)
        self._path = host.removeprefix(UNIX)

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host and not host.startswith(UNIX) else f"{host}:{port}"


def _cause(answer: object) -> str | None:
    """Triton's errors are text, and OpenAI's are objects."""
    error = answer.get("error") if isinstance(answer, dict) else None
    return error.get("message") if isinstance(error, dict) else error


def _refusal(url: str, reply: http.client.HTTPResponse) -> Refused:
    """A proxy in between may answer with a page of its own."""
    cause = f"{url} answered {reply.status} {reply.reason}".rstrip()
    with suppress(OSError, ValueError, http.client.HTTPException):
        cause = _cause(json.loads(reply.read().removeprefix(b"data: "))) or cause
    kind = Restricted if reply.status == 403 else Refused
    return kind(cause, reply.status, reply.getheader("Location"))


def _repository_route(model: str, action: str) -> str:
    return model_route(model, action).replace("/v2/", "/v2/repository/", 1)


def model_route(model: str, action: str = "") -> str:
    """Triton does not undo percent-encoding, so it has only what a path cannot do without."""
    return f"/v2/models/{urllib.parse.quote(model, safe=UNESCAPED)}/{action}".rstrip("/")


@dataclass(frozen=True)
class Client:
    host: str
    port: int
    timeout: float = 120
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    scheme: str = "http"
    prefix: str = ""
    certificate: Path | None = None
    """With https, the one to trust in place of the host's authorities."""

    @classmethod
    def at(cls, url: str, timeout: float, keys: Mapping[str, str]) -> "Client":
        try:
            parts = urllib.parse.urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            raise Error(f"{url} has a bad host or port. Correct it.") from None
        return cls(parts.hostname or "", port, timeout, keys, parts.scheme, parts.path)

    def url(self, route: str = "") -> str:
        if self.host.startswith(UNIX):
            return f"{self.host} {route}".rstrip()
        return f"{self.scheme}://{authority(self.host, self.port)}{self.prefix}{route}"

    def _connection(self) -> http.client.HTTPConnection:
        if self.scheme == "https":
            context = client_context(self.certificate) if self.certificate else None
            return http.client.HTTPSConnection(
                self.host, self.port, timeout=self.timeout, context=context
            )
        kind = _UnixConnection if self.host.startswith(UNIX) else http.client.HTTPConnection
        return kind(self.host, self.port, timeout=self.timeout)

    @contextmanager
    def _reply(self, route: str, body: Json | None) -> Iterator[http.client.HTTPResponse]:
        """GET, or POST when there is a body. Proxy settings don't apply."""
        connection = self._connection()
        try:
            if body is None:
                connection.request("GET", self.prefix + route, headers=self.keys)
            else:
                connection.request("POST", self.prefix + route, json.dumps(body), self.keys)
            reply = connection.getresponse()
            if reply.status >= 300:
                raise _refusal(self.url(route), reply)
            yield reply
        except (OSError, ValueError, http.client.HTTPException) as error:
            failure = TimedOut if isinstance(error, TimeoutError) else Unanswered
            raise failure(f"{self.url(route)} did not answer: {error}") from error
        finally:
            connection.close()

    def call(self, route: str, body: Json | None = None) -> Any:
        with self._reply(route, body) as reply:
            return json.loads(reply.read() or "{}")

    def text(self, route: str) -> str:
        with self._reply(route, None) as reply:
            return reply.read().decode(errors="replace")

    def events(self, route: str, body: Json | None) -> Iterator[Json]:
        """Server-sent events. An error may come among them, after the status."""
        with self._reply(route, body) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    if cause := _cause(event := json.loads(line.removeprefix(b"data: "))):
                        raise Error(cause)
                    yield event

    def is_ready(self, route: str = "/v2/health/ready") -> bool:
        try:
            self.text(route)
        except Error:
            return False
        return True

    def version(self) -> str:
        metadata = self.call("/v2")
        if not isinstance(metadata, dict) or "extensions" not in metadata:
            raise Error(f"{self.url()} is not Triton")
        return str(metadata["version"])

    def index(self) -> list[Json]:
        return list(self.call("/v2/repository/index", {}))

    def config(self, model: str, version: str) -> Json:
        return dict(self.call(model_route(model, f"versions/{version}/config")))

    def load(self, model: str, seconds: float) -> None:
        replace(self, timeout=seconds).call(_repository_route(model, "load"), {})

    def unload(self, model: str) -> None:
        self.call(_repository_route(model, "unload"), {})

    def infer(self, model: str, request: Json) -> dict[str, Json]:
        """The output tensors by name."""
        outputs = self.call(model_route(model, "infer"), request)["outputs"]
        return {output["name"]: output for output in outputs}


def answers(url: str, redirects: int = 10) -> bool:
    """Whether a GET succeeds."""
    try:
        parts = urllib.parse.urlsplit(url)
        route = urllib.parse.urlunsplit(("", "", parts.path or "/", parts.query, ""))
        replace(Client.at(url, ASKING_SECONDS, {}), prefix="").text(route)
    except Refused as refusal:
        onward = refusal.location if refusal.status < 400 and redirects else None
        return bool(onward) and answers(urllib.parse.urljoin(url, onward), redirects - 1)
    except (Error, ValueError):
        return False
    return True
