"""Whether a server that we started is up."""

import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException

from psutil import Process

from triton_runtime.base.redaction import without_secrets
from triton_runtime.client import ASKING_SECONDS
from triton_runtime.host import processes
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import Starting


@cache
def _opener() -> urllib.request.OpenerDirector:
    """Each new one would read every CA certificate."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({}))


def url_answers(url: str) -> bool:
    try:
        _opener().open(url, timeout=ASKING_SECONDS).close()
    except (OSError, ValueError, HTTPException):
        return False
    return True


def listens(server: Process, endpoint: Endpoint) -> bool:
    """Otherwise an answer might come from another server that has the port."""
    links = {listener.link for listener in endpoint.listeners()}
    return bool(links) and any(links & processes.open_links(p) for p in processes.tree(server))


@dataclass(frozen=True)
class Readiness:
    ask: Callable[[], bool]
    """What TRITON_SERVE_READY_URL replaces."""
    endpoint: Endpoint
    settings: Starting

    @property
    def interval(self) -> float:
        return self.settings.interval

    @property
    def failure(self) -> str:
        url = self.settings.ready_url
        return f"{without_secrets(url)} does not say so" if url else "a model did not load"

    def holds_for(self, server: Process) -> bool:
        url = self.settings.ready_url
        return listens(server, self.endpoint) and (url_answers(url) if url else self.ask())
