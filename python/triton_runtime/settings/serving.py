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
DEFAULT_ADDRESS = "127.0.0.1:7990"


def _open_ports(values: Mapping[str, Any]) -> dict[str, int]:
    is_on = {name: values.get(f"allow_{name}") for name in PROTOCOLS}
    is_on["grpc"] = is_on["grpc"] or (is_on["openai"] and not values.get("openai_main"))
    return {
        name: port for name in PROTOCOLS if is_on[name] and (port := values.get(f"{name}_port"))
    }


@dataclass(frozen=True, eq=False, repr=False)
class Listening:
    """Listening"""

    host: str = setting("TRITON_HOST", HOST, "The address of every port", "127.0.0.1")
    http_port: int = setting("TRITON_HTTP_PORT", PORT, "The HTTP port", "8000")
    grpc_port: int = setting("TRITON_GRPC_PORT", PORT, "The gRPC port", "8001")
    metrics_port: int = setting("TRITON_METRICS_PORT", PORT, "The Prometheus port", "8002")
    openai_port: int = setting("TRITON_OPENAI_PORT", PORT, "The gateway's port", "9000")
    allow_http: bool = setting("TRITON_ALLOW_HTTP", BOOLEAN, "Serve HTTP", "true")
    allow_grpc: bool = setting("TRITON_ALLOW_GRPC", BOOLEAN, "Serve gRPC", "true")
    allow_metrics: bool = setting("TRITON_ALLOW_METRICS", BOOLEAN, "Serve metrics", "true")
    allow_openai: bool = setting("TRITON_OPENAI_FRONTEND", BOOLEAN, "Run the gateway too", "false")
    openai_key: str | None = setting("TRITON_OPENAI_API_KEY", KEY, "The key that it asks for")
    openai_key_file: Path | None = setting(
        "TRITON_OPENAI_API_KEY_FILE",
        PATH,
        "A file of API keys, one on each line. A change needs no restart",
    )
    certificate: Path | None = setting(
        "TRITON_TLS_CERT_FILE", PATH, "The gateway's certificate and its chain, in PEM form"
    )
    certificate_key: Path | None = setting(
        "TRITON_TLS_KEY_FILE", PATH, "The private key of that certificate"
    )
    exposes_kserve: bool = setting(
        "TRITON_OPENAI_EXPOSE_KSERVE",
        BOOLEAN,
        "Keep Triton's own ports on `TRITON_HOST` despite an API key",
        "false",
    )
    openai_main: Path | None = setting(
        "TRITON_OPENAI_MAIN", PATH, "NVIDIA's frontend's `main.py`, to run in place of ours"
    )

    @property
    def has_gateway(self) -> bool:
        return self.allow_openai and self.openai_main is None

    @property
    def has_api_key(self) -> bool:
        return bool(self.openai_key or self.openai_key_file)

    def is_private(self, protocol: str) -> bool:
        """Whether it stays on loopback, as a way around the key or as only the gateway's way in."""
        is_bypass = self.has_api_key and not self.exposes_kserve and protocol != "openai"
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
        for name in ("openai_key", "openai_key_file", "certificate"):
            if all(map(values.get, ("allow_openai", "openai_main", name))):
                variable = declarations(Listening)[name].variable
                yield f"NVIDIA's frontend ignores {variable}. Unset it or TRITON_OPENAI_MAIN."


@dataclass(frozen=True, eq=False, repr=False)
class Access:
    """Closing the administration APIs"""

    restrict: bool = setting(
        "TRITON_RESTRICT_APIS", BOOLEAN, "Close them off loopback, or when a key is given", "true"
    )
    key: str | None = setting("TRITON_ADMIN_KEY", KEY, "The key that opens them")
    key_file: Path | None = setting(
        "TRITON_ADMIN_KEY_FILE",
        PATH,
        "A file with the key, which gets a random one if it is absent. Without it, `admin.key` "
        "in the model store",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Server:
    """The server's command line"""

    control_mode: str = setting(
        "TRITON_MODEL_CONTROL_MODE",
        choice("none", "explicit", "poll"),
        "Load every model at the start, only those asked for, or every model and every change",
        "none",
    )
    strict_readiness: bool = setting(
        "TRITON_STRICT_READINESS", BOOLEAN, "Be ready only when every model is", "true"
    )
    log_verbose: int = setting(
        "TRITON_LOG_VERBOSE", integer(0, 2**31 - 1), "Triton's own verbosity", "0"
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
    check: bool = setting("TRITON_SERVE_CHECK", BOOLEAN, "Check the repository first", "true")
    preflight: bool = setting("TRITON_SERVE_RUN_PREFLIGHT", BOOLEAN, "Run preflight first", "true")
    preflight_program: str | None = setting(
        "TRITON_SERVE_PREFLIGHT_BIN", TRIMMED, "A program to run as `BIN -- COMMAND` instead"
    )
    log_config: bool = setting(
        "TRITON_SERVE_LOG_CONFIG", BOOLEAN, "Print a summary of the settings", "true"
    )
    supervise: bool = setting(
        "TRITON_SERVE_SUPERVISE", BOOLEAN, "Stay as the server's parent, and repair it", "false"
    )
    wait: bool = setting(
        "TRITON_SERVE_WAIT_FOR_READY",
        BOOLEAN,
        "Start the server in the background, and return when it is ready",
        "false",
    )
    timeout: float | None = setting(
        "TRITON_SERVE_READY_TIMEOUT",
        PAUSE,
        "How long a start may take. Without it, 30 when waiting and 600 when supervising",
    )
    interval: float = setting(
        "TRITON_SERVE_READY_INTERVAL", PAUSE, "The pause between looks at a starting server", "0.5"
    )
    ready_url: str | None = setting(
        "TRITON_SERVE_READY_URL", URL, "What to ask. Without it, the server's own route"
    )
    hang_seconds: float = setting(
        "TRITON_HANG_TIMEOUT",
        SECONDS,
        "A model that has a queue and answers nothing for this long is replaced. 0 is for ever",
        "300",
    )
    notify_socket: str | None = setting(
        "NOTIFY_SOCKET", TRIMMED, "Where the supervisor reports to systemd"
    )
    watchdog: int | None = setting(
        "WATCHDOG_USEC", integer(0, 2**64), "Set by systemd, for a unit with `WatchdogSec`"
    )
    watchdog_pid: int | None = setting(
        "WATCHDOG_PID", integer(0, 2**31), "The process that must feed that watchdog"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Director:
    """A director's clients"""

    url: str | None = setting(
        "TRITON_DIRECTOR_URL",
        ENDPOINT,
        "Where `triton-infer`, `triton-chat`, `triton-test` and `director` send requests. Without "
        "it, `director` uses port 7990 on loopback",
    )
    repository: Path | None = setting(
        "TRITON_MODEL_REPO", PATH, "Its repository, for `director load` to check a profile"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Running:
    """`triton-runtime run`"""

    sources: str | None = setting(
        "TRITON_RUN_SOURCES", TEXT, "What to serve if the command names nothing, as a shell has it"
    )
    adds_installed: bool = setting(
        "TRITON_RUN_INSTALLED", BOOLEAN, "Serve the installed models beside those named", "false"
    )
    grpc_port: int | None = setting(
        "TRITON_RUN_GRPC_PORT", PORT, "Also open Triton's own gRPC on this port"
    )
    is_open: bool = setting(
        "TRITON_RUN_OPEN", BOOLEAN, "Let other hosts in with no API key", "false"
    )
    watch: bool = setting(
        "TRITON_RUN_WATCH", BOOLEAN, "Check and reload a local model when it is edited", "false"
    )
    update: bool = setting(
        "TRITON_RUN_UPDATE", BOOLEAN, "Ask the source again for a model that is stored", "false"
    )
