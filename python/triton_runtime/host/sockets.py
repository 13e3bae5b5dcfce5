"""Putting a supervised Triton's protocols on Unix sockets, which need no key and no port."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from triton_runtime.host.ports import UNIX, Endpoint

VARIABLE = "_TRITON_SOCKETS"


def socket_flags(directory: Path, protocols: Iterable[str]) -> list[str]:
    """They must come last, to win over any that close a protocol or give it an address."""
    pairs = ((f"--allow-{p}=true", f"--{p}-address={UNIX}{directory / p}") for p in protocols)
    return [flag for pair in pairs for flag in pair]


class Sockets(NamedTuple):
    """What the plan leaves for the supervisor and the gateway to do."""

    directory: Path | None = None
    """To be made, and removed at the end."""
    relayed: Sequence[Endpoint] = ()
    """Triton's own ports, where the gateway listens in its place and asks for the admin key."""

    @classmethod
    def marked_in(cls, environment: Mapping[str, str]) -> "Sockets":
        directory, relayed = json.loads(environment.get(VARIABLE, "[null, []]"))
        return cls(directory and Path(directory), [Endpoint.at(*fields) for fields in relayed])

    def mark(self, environment: Mapping[str, str]) -> dict[str, str]:
        relayed = [(one.protocol, str(one.address), one.port) for one in self.relayed]
        text = json.dumps([self.directory and str(self.directory), relayed])
        return {**environment, VARIABLE: text}
