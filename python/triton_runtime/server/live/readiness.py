"""Whether a server that we started is up."""

from collections.abc import Callable
from dataclasses import dataclass

from psutil import Process

from triton_runtime.base.redaction import without_secrets
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import answers
from triton_runtime.host import processes
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import Starting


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
    def failure(self) -> str:
        url = self.settings.ready_url
        return f"{without_secrets(url)} does not say so" if url else "a model did not load"

    def _holds_for(self, server: Process) -> bool:
        url = self.settings.ready_url
        return listens(server, self.endpoint) and (answers(url) if url else self.ask())

    def awaited(
        self, server: Process, seconds: float, is_lost: Callable[[], object] | None = None
    ) -> bool:
        """Whether it became ready in time. By default it is lost only once it has ended."""
        is_lost = is_lost or (lambda: not processes.is_alive(server))
        return wait_until(lambda: self._holds_for(server), seconds, self.settings.interval, is_lost)
