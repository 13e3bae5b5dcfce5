"""What the routes ask of a Triton, or of several."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from psutil import Process

from triton_runtime.base.text import Json
from triton_runtime.client.http import model_route

Inputs = Mapping[str, str | bool | Sequence[str]]
"""Those of a stream."""
Columns = Mapping[str, Sequence[str | bytes]]
Outputs = dict[str, Sequence[Any]]
"""Each tensor's elements, flat."""

MAX_HUB_CALL_BYTES = 2**28
"""The most that one call may send to a Hub model, whose stub keeps a copy of it."""

MODEL_ROUTE = re.compile(
    r"/v2/models/(?P<model>[^/]+)(?P<rest>(?:/versions/(?P<version>[0-9]+))?"
    r"(?:/(?P<action>infer|generate|generate_stream|config|ready|stats))?)"
)


class ModelRoute(NamedTuple):
    """One of KServe's, which is passed on as it is."""

    model: str
    version: str | None
    action: str | None
    path: str

    @classmethod
    def at(cls, path: str) -> "ModelRoute | None":
        if (found := MODEL_ROUTE.fullmatch(path)) is None:
            return None
        model, rest, version, action = found.groups()
        return cls(model, version, action, model_route(model) + rest)

    @property
    def label(self) -> str:
        return "/v2/models/{model}" + (f"/{self.action}" if self.action else "")


class Call(NamedTuple):
    model: str
    inputs: Columns
    shape: Sequence[int]
    """Of every input."""
    outputs: Sequence[str] = ()
    options: Json | None = None


class Upstream(Protocol):
    """Each call raises ApiError if it fails."""

    async def loaded(self) -> list[str]: ...
    async def dormant(self) -> dict[str, Any]:
        """Return the config of each model that is not loaded, and that a request would load."""

    async def prepare(self, model: str) -> None:
        """Have the model loaded, if a request for it does that."""

    async def config(self, model: str) -> Any: ...
    async def version(self, model: str) -> int:
        """The one that answers a request which names none."""

    def server(self, model: str) -> Process | None:
        """A Triton that has the model, if we can see its process. This may block."""

    async def infer(self, call: Call) -> Outputs: ...
    def stream(self, model: str, inputs: Inputs) -> AsyncIterator[Outputs]:
        """It lasts no longer than the request that is being answered."""
