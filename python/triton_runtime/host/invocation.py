"""What a tritonserver command line asks for. A user's own flags may override any of ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.ports import Endpoint

DEFAULT_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
RESTRICTION_FLAGS = {"http": "--http-restricted-api", "grpc": "--grpc-restricted-protocol"}


@dataclass(frozen=True)
class Invocation:
    arguments: Sequence[str]

    def values(self, flag: str) -> list[str]:
        """Like Triton, this takes `--flag=value`, `--flag value` and abbreviations."""
        found = []
        for argument, following in zip(self.arguments, [*self.arguments[1:], ""], strict=False):
            name, equals, value = argument.partition("=")
            if len(name) > len("--") and flag.startswith(name):
                found.append(value if equals else following)
        return found

    def last(self, flag: str, default: str = "") -> str:
        return [default, *self.values(flag)][-1]

    def is_on(self, flag: str, default: bool) -> bool:
        return self.last(flag, str(default)).lower() in ("true", "on", "1")

    def number(self, flag: str, default: int, most: int = 2**63) -> int:
        text = self.last(flag, str(default))
        if not (text.isascii() and text.isdigit() and int(text) <= most):
            raise Error(f"{flag} is {text!r}. Use a number from 0 to {most}.")
        return int(text)

    def backend_option(self, key: str) -> str | None:
        """One that reaches the Python backend."""
        pairs = (option.partition("=") for option in self.values("--backend-config"))
        return {name: value for name, _, value in pairs}.get(f"python,{key}")

    @property
    def control_mode(self) -> str:
        return self.last("--model-control-mode", "none").lower()

    @property
    def repositories(self) -> list[Path]:
        return list(map(Path, self.values("--model-repository") + self.values("--model-store")))

    @property
    def loads_all(self) -> bool:
        return self.control_mode != "explicit" or "*" in self.values("--load-model")

    @property
    def exits_on_error(self) -> bool:
        return self.is_on("--exit-on-error", True)

    @property
    def exit_seconds(self) -> int:
        return self.number("--exit-timeout-secs", 30)

    @property
    def endpoints(self) -> list[Endpoint]:
        """Those of the protocols that are on."""
        return [
            Endpoint.at(
                protocol,
                self.last(f"--{protocol}-address", "0.0.0.0").split("ipv6:")[-1].strip("[]"),
                self.number(f"--{protocol}-port", port, 65535),
            )
            for protocol, port in DEFAULT_PORTS.items()
            if self.is_on(f"--allow-{protocol}", True)
        ]

    def shares_port(self, protocol: str) -> bool:
        return protocol in RESTRICTION_FLAGS and self.is_on(f"--reuse-{protocol}-port", False)

    def restrictions(self, protocol: str) -> dict[str, tuple[str, str]]:
        """The header and its value for each closed API."""
        closed: dict[str, tuple[str, str]] = {}
        for value in self.values(RESTRICTION_FLAGS[protocol]):
            names, _, header = value.partition(":")
            name, _, key = header.partition("=")
            closed |= dict.fromkeys(names.split(","), (name, key))
        return closed
