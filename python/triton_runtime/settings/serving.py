"""The settings for starting the server."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from triton_runtime.settings.declare import declarations, setting
from triton_runtime.settings.kinds import (
    BACKEND_OPTION,
    BOOLEAN,
    ENDPOINT,
    HOST,
    KEY,
    PATH,
    PAUSE,
    PORT,
    SECONDS,
    TEXT,
    TRIMMED,
    URL,
    choice,
    integer,
    list_of,
)

PROTOCOLS = ("http", "grpc", "metrics", "openai")
OPEN_METRICS = "open_metrics"
DEFAULT_ADDRESS = "127.0.0.1:7990"


def _open_ports(values: Mapping[str, Any]) -> dict[str, int]:
    allowed = (name for name in PROTOCOLS if values.get(f"allow_{name}"))
    return {name: port for name in allowed if (port := values.get(f"{name}_port"))}


@dataclass(frozen=True, eq=False, repr=False)
class Listening:
    """Listening"""

    host: str = setting("TRITON_HOST", HOST, "Every port listens on this address", "127.0.0.1")
    http_port: int = setting(
        "TRITON_HTTP_PORT",
        PORT,
        "Triton's HTTP is on this port. Under `run`, the gateway is",
        "8000",
    )
    grpc_port: int = setting("TRITON_GRPC_PORT", PORT, "Triton's gRPC is on this port", "8001")
    metrics_port: int = setting(
        "TRITON_METRICS_PORT", PORT, "Triton's metrics for Prometheus are on this port", "8002"
    )
    openai_port: int = setting(
        "TRITON_OPENAI_PORT", PORT, "Under `triton-serve`, the gateway is on this port", "9000"
    )
    allow_http: bool = setting("TRITON_ALLOW_HTTP", BOOLEAN, "Serve HTTP", "true")
    allow_grpc: bool = setting("TRITON_ALLOW_GRPC", BOOLEAN, "Serve gRPC", "true")
    allow_metrics: bool = setting("TRITON_ALLOW_METRICS", BOOLEAN, "Serve metrics", "true")
    allow_openai: bool = setting(
        "TRITON_OPENAI_FRONTEND", BOOLEAN, "Have `triton-serve` run the gateway too", "false"
    )
    openai_key: str | None = setting(
        "TRITON_OPENAI_API_KEY", KEY, "The gateway asks its clients for this key"
    )
    openai_key_file: Path | None = setting(
        "TRITON_OPENAI_API_KEY_FILE",
        PATH,
        "The gateway accepts the keys in this file, one on each line. A change needs no restart",
    )
    certificate: Path | None = setting(
        "TRITON_TLS_CERT_FILE",
        PATH,
        "The gateway serves TLS with this certificate and its chain, in PEM form",
    )
    certificate_key: Path | None = setting(
        "TRITON_TLS_KEY_FILE", PATH, "This file has the private key of that certificate"
    )
    open_metrics_port: int | None = setting(
        "TRITON_OPEN_METRICS_PORT",
        PORT,
        "The gateway also serves `/metrics` on this port, with no key and no TLS. It may be "
        "`TRITON_METRICS_PORT`",
    )
    openai_main: Path | None = setting(
        "TRITON_OPENAI_MAIN",
        PATH,
        "Run this `main.py` of NVIDIA's OpenAI frontend, in place of the gateway",
    )

    @property
    def has_gateway(self) -> bool:
        return self.allow_openai and self.openai_main is None

    @property
    def has_api_key(self) -> bool:
        return bool(self.openai_key or self.openai_key_file)

    @property
    def needs_gateway(self) -> bool:
        """Whether a setting is given that only the gateway implements."""
        return self.has_api_key or bool(self.certificate or self.open_metrics_port)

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
        for name, port in _open_ports(values).items():
            if name != "metrics" and port == values.get("open_metrics_port"):
                yield (
                    f"TRITON_{name.upper()}_PORT and TRITON_OPEN_METRICS_PORT are both {port}. "
                    "Give each its own."
                )
        for name in ("openai_key", "openai_key_file", "certificate"):
            if all(map(values.get, ("allow_openai", "openai_main", name))):
                variable = declarations(Listening)[name].variable
                yield f"NVIDIA's frontend ignores {variable}. Unset it or TRITON_OPENAI_MAIN."


@dataclass(frozen=True, eq=False, repr=False)
class Access:
    """Closing the administration APIs"""

    restrict: bool = setting(
        "TRITON_RESTRICT_APIS",
        BOOLEAN,
        "Close the administration APIs beyond loopback, under `run`, or when any key is given",
        "true",
    )
    key: str | None = setting("TRITON_ADMIN_KEY", KEY, "This key opens the administration APIs")
    key_file: Path | None = setting(
        "TRITON_ADMIN_KEY_FILE",
        PATH,
        "The admin key is in this file, which gets a random one if it is absent. The default is "
        "`admin.key` in the model store",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Server:
    """The server's command line"""

    control_mode: str = setting(
        "TRITON_MODEL_CONTROL_MODE",
        choice("none", "explicit", "poll"),
        "With `none`, Triton loads every model at its start. With `explicit` it loads those that "
        "it is asked for, and with `poll` it follows every change",
        "none",
    )
    strict_readiness: bool = setting(
        "TRITON_STRICT_READINESS",
        BOOLEAN,
        "Triton's own route says that it is ready only when every model is",
        "true",
    )
    log_verbose: int = setting(
        "TRITON_LOG_VERBOSE", integer(0, 2**31 - 1), "Triton's own log has this verbosity", "0"
    )
    backend_config: tuple[str, ...] | None = setting(
        "TRITON_BACKEND_CONFIG",
        list_of(BACKEND_OPTION),
        "Each entry becomes a `--backend-config` flag",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Starting:
    """Starting"""

    trusts_env_file: bool = setting(
        "TRITON_ENV_FILE_TRUSTED", BOOLEAN, "Run the env file as a shell script", "false"
    )
    check: bool = setting(
        "TRITON_SERVE_CHECK", BOOLEAN, "Check the repository before starting Triton", "true"
    )
    preflight: bool = setting(
        "TRITON_SERVE_RUN_PREFLIGHT", BOOLEAN, "Run preflight before starting Triton", "true"
    )
    preflight_program: str | None = setting(
        "TRITON_SERVE_PREFLIGHT_BIN",
        TRIMMED,
        "Run this program as `BIN -- COMMAND`, in place of our preflight",
    )
    log_config: bool = setting(
        "TRITON_SERVE_LOG_CONFIG", BOOLEAN, "Print a summary of the settings", "true"
    )
    supervise: bool = setting(
        "TRITON_SERVE_SUPERVISE",
        BOOLEAN,
        "Stay as Triton's parent, and repair it. With `false`, `triton-serve` becomes Triton",
        "true",
    )
    wait: bool = setting(
        "TRITON_SERVE_WAIT_FOR_READY",
        BOOLEAN,
        "Start Triton in the background, and return when it is ready",
        "false",
    )
    timeout: float | None = setting(
        "TRITON_SERVE_READY_TIMEOUT",
        PAUSE,
        "A start may take this long. The default is 30 when waiting, and 600 when supervising",
    )
    interval: float = setting(
        "TRITON_SERVE_READY_INTERVAL",
        PAUSE,
        "Pause this long between looks at a Triton that is starting",
        "0.5",
    )
    ready_url: str | None = setting(
        "TRITON_SERVE_READY_URL",
        URL,
        "Ask this URL whether Triton is ready, in place of its own route",
    )
    hang_seconds: float = setting(
        "TRITON_HANG_TIMEOUT",
        SECONDS,
        "A model that has a queue and answers nothing for this long is replaced. With 0, none "
        "ever is",
        "300",
    )
    notify_socket: str | None = setting(
        "NOTIFY_SOCKET", TRIMMED, "systemd sets this, and the supervisor reports to it"
    )
    watchdog: int | None = setting(
        "WATCHDOG_USEC", integer(0, 2**64), "systemd sets this for a unit with `WatchdogSec`"
    )
    watchdog_pid: int | None = setting(
        "WATCHDOG_PID",
        integer(0, 2**31),
        "systemd sets this to the process that must feed that watchdog",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Director:
    """A director's clients"""

    url: str | None = setting(
        "TRITON_DIRECTOR_URL",
        ENDPOINT,
        "`director`, `triton-infer`, `triton-chat` and `triton-test` send their requests here. "
        "Without it, `director` uses port 7990 on loopback",
    )
    repository: Path | None = setting(
        "TRITON_MODEL_REPO",
        PATH,
        "`director load` first checks the profile against this copy of the director's repository",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Running:
    """`triton-runtime run`"""

    sources: str | None = setting(
        "TRITON_RUN_SOURCES",
        TEXT,
        "Serve these sources if the command names none. Quote them as for a shell",
    )
    adds_installed: bool = setting(
        "TRITON_RUN_INSTALLED",
        BOOLEAN,
        "Serve the installed models too, beside those that are named",
        "false",
    )
    grpc_port: int | None = setting(
        "TRITON_RUN_GRPC_PORT", PORT, "Also serve KServe's gRPC API on this port"
    )
    is_open: bool = setting(
        "TRITON_RUN_OPEN", BOOLEAN, "Allow an address beyond loopback with no API key", "false"
    )
    watch: bool = setting(
        "TRITON_RUN_WATCH",
        BOOLEAN,
        "Check and serve each edit to a local model or to the deployment file",
        "false",
    )
    update: bool = setting(
        "TRITON_RUN_UPDATE",
        BOOLEAN,
        "Ask each source for newer content, even if its model is stored",
        "false",
    )
