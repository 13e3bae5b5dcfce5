"""The settings for starting the server."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import (
    BACKEND_OPTION,
    BOOLEAN,
    HOST,
    KEY,
    PATH,
    PAUSE,
    PORT,
    TRIMMED,
    URL,
    choice,
    integer,
    list_of,
)

PROTOCOLS = ("http", "grpc", "metrics", "openai")


def _open_ports(values: Mapping[str, Any]) -> dict[str, int]:
    is_on = {name: values.get(f"allow_{name}") for name in PROTOCOLS}
    is_on["grpc"] = is_on["grpc"] or (is_on["openai"] and not values.get("openai_main"))
    return {
        name: port for name in PROTOCOLS if is_on[name] and (port := values.get(f"{name}_port"))
    }


@dataclass(frozen=True, eq=False, repr=False)
class Listening:
    """Listening"""

    host: str = setting("TRITON_HOST", HOST, "127.0.0.1", "The address of every port")
    http_port: int = setting("TRITON_HTTP_PORT", PORT, "8000", "The HTTP port")
    grpc_port: int = setting("TRITON_GRPC_PORT", PORT, "8001", "The gRPC port")
    metrics_port: int = setting("TRITON_METRICS_PORT", PORT, "8002", "The Prometheus port")
    openai_port: int = setting("TRITON_OPENAI_PORT", PORT, "9000", "The OpenAI port")
    allow_http: bool = setting("TRITON_ALLOW_HTTP", BOOLEAN, "true", "Serve HTTP")
    allow_grpc: bool = setting("TRITON_ALLOW_GRPC", BOOLEAN, "true", "Serve gRPC")
    allow_metrics: bool = setting("TRITON_ALLOW_METRICS", BOOLEAN, "true", "Serve metrics")
    allow_openai: bool = setting("TRITON_OPENAI_FRONTEND", BOOLEAN, "false", "Serve OpenAI's API")
    openai_key: str | None = setting("TRITON_OPENAI_API_KEY", KEY, None, "The key that it asks for")
    exposes_kserve: bool = setting(
        "TRITON_OPENAI_EXPOSE_KSERVE",
        BOOLEAN,
        "false",
        "Keep Triton's own ports on `TRITON_HOST` despite that key",
    )
    openai_main: Path | None = setting(
        "TRITON_OPENAI_MAIN", PATH, None, "NVIDIA's frontend's `main.py`, to run in place of ours"
    )

    @property
    def has_gateway(self) -> bool:
        return self.allow_openai and self.openai_main is None

    def is_private(self, protocol: str) -> bool:
        """Whether it stays on loopback, as a way around the key or as only the gateway's way in."""
        is_bypass = bool(self.openai_key) and not self.exposes_kserve and protocol != "openai"
        return self.has_gateway and (is_bypass or (protocol == "grpc" and not self.allow_grpc))

    @property
    def ports(self) -> dict[str, int]:
        """By protocol, for those that are on."""
        return _open_ports(vars(self))

    @staticmethod
    def conflicts(values: Mapping[str, Any]) -> Iterator[str]:
        for (one, port), (other, same) in combinations(_open_ports(values).items(), 2):
            if port == same:
                yield (
                    f"TRITON_{one.upper()}_PORT and TRITON_{other.upper()}_PORT are both {port}. "
                    "Give each its own."
                )
        if all(values.get(name) for name in ("allow_openai", "openai_main", "openai_key")):
            yield "NVIDIA's frontend ignores TRITON_OPENAI_API_KEY. Unset it or TRITON_OPENAI_MAIN."


@dataclass(frozen=True, eq=False, repr=False)
class Access:
    """Closing the administration APIs"""

    restrict: bool = setting(
        "TRITON_RESTRICT_APIS", BOOLEAN, "true", "Close them off loopback, or when a key is given"
    )
    key: str | None = setting("TRITON_ADMIN_KEY", KEY, None, "The key that opens them")
    key_file: Path | None = setting(
        "TRITON_ADMIN_KEY_FILE",
        PATH,
        None,
        "A file with the key, which gets a random one if it is absent. Without it, `admin.key` "
        "in the model store",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Server:
    """The server's command line"""

    control_mode: str = setting(
        "TRITON_MODEL_CONTROL_MODE",
        choice("none", "explicit", "poll"),
        "none",
        "Load every model at the start, only those asked for, or every model and every change",
    )
    strict_readiness: bool = setting(
        "TRITON_STRICT_READINESS", BOOLEAN, "true", "Be ready only when every model is"
    )
    log_verbose: int = setting(
        "TRITON_LOG_VERBOSE", integer(0, 2**31 - 1), "0", "Triton's own verbosity"
    )
    backend_config: tuple[str, ...] | None = setting(
        "TRITON_BACKEND_CONFIG",
        list_of(BACKEND_OPTION),
        None,
        "Each entry becomes a `--backend-config` flag",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Starting:
    """Starting"""

    trusts_env_file: bool = setting(
        "TRITON_ENV_FILE_TRUSTED", BOOLEAN, "false", "Run the env file as a shell script"
    )
    check: bool = setting("TRITON_SERVE_CHECK", BOOLEAN, "true", "Check the repository first")
    preflight: bool = setting("TRITON_SERVE_RUN_PREFLIGHT", BOOLEAN, "true", "Run preflight first")
    preflight_program: str | None = setting(
        "TRITON_SERVE_PREFLIGHT_BIN", TRIMMED, None, "A program to run as `BIN -- COMMAND` instead"
    )
    log_config: bool = setting(
        "TRITON_SERVE_LOG_CONFIG", BOOLEAN, "true", "Print a summary of the settings"
    )
    supervise: bool = setting(
        "TRITON_SERVE_SUPERVISE", BOOLEAN, "false", "Stay as the server's parent, and repair it"
    )
    wait: bool = setting(
        "TRITON_SERVE_WAIT_FOR_READY",
        BOOLEAN,
        "false",
        "Start the server in the background, and return when it is ready",
    )
    timeout: float | None = setting(
        "TRITON_SERVE_READY_TIMEOUT",
        PAUSE,
        None,
        "How long a start may take. Without it, 30 when waiting and 600 when supervising",
    )
    interval: float = setting(
        "TRITON_SERVE_READY_INTERVAL", PAUSE, "0.5", "The pause between looks at a starting server"
    )
    ready_url: str | None = setting(
        "TRITON_SERVE_READY_URL", URL, None, "What to ask. Without it, the server's own route"
    )
    notify_socket: str | None = setting(
        "NOTIFY_SOCKET", TRIMMED, None, "Where the supervisor reports to systemd"
    )
