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
    held: Sequence[Endpoint] = ()
    """The gateway's ports, some of them in Triton's place. With no port there is no gateway."""
    is_restricted: bool = False
    """Whether the administration APIs on those ports need the admin key."""
    is_fixed: bool = False
    """Whether the control mode is `none` to clients. Triton's own is then `explicit`."""

    @classmethod
    def marked_in(cls, environment: Mapping[str, str]) -> "Sockets":
        directory, held, *rest = json.loads(environment.get(VARIABLE, "[null, []]"))
        return cls(directory and Path(directory), [Endpoint.at(*one) for one in held], *rest)

    def mark(self, environment: Mapping[str, str]) -> dict[str, str]:
        held = [(one.protocol, str(one.address), one.port) for one in self.held]
        directory = self.directory and str(self.directory)
        text = json.dumps([directory, held, self.is_restricted, self.is_fixed])
        return {**environment, VARIABLE: text}
