"""`director units`: the same processes as systemd services."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import encode_text
from triton_runtime.director.config import Config

log = logging.getLogger(__name__)

HEADER = "# Written by triton-runtime director units. Keep changes in a drop-in: systemctl edit.\n"
ROUTER, TEMPLATE = "triton-director.service", "triton@.service"
# These say where the server and its backends are, which a service would not otherwise know.
CARRIED = ("FLOX_ENV", "FLOX_ENV_PROJECT", "TRITON_SERVER_BIN", "TRITON_BACKEND_DIR")

# Left out: MemoryDenyWriteExecute, since models compile kernels, and PrivateUsers and ProcSubset,
# which would hide the stubs from the router and /proc/driver from CUDA.
HARDENING = """\
CapabilityBoundingSet=
DevicePolicy=closed
LockPersonality=yes
NoNewPrivileges=yes
PrivateTmp=yes
ProtectControlGroups=yes
ProtectHome=read-only
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
ProtectSystem=strict
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service pidfd_getfd
UMask=0027
"""


def _quoted(text: object) -> str:
    """One word, with no specifier."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", str(text)).replace("%", "%%")
    if re.search(r"[\x00-\x1f\x7f\udc80-\udcff]", escaped):
        raise Error(f"{str(text)!r} has a character that a unit cannot hold. Use a plainer path.")
    return f'"{escaped}"'


@dataclass(frozen=True)
class Units:
    config: Config
    ourselves: Sequence[str]
    user: str
    environment: Mapping[str, str]

    @property
    def _written(self) -> list[Path]:
        state, sockets = self.config.state, self.config.sockets
        apart = [sockets] if sockets and not sockets.is_relative_to(state.resolve()) else []
        return [state, self.config.logs, *apart]

    def _unit(self, title: str, start: str, needs: Iterable[str], settings: Iterable[str]) -> str:
        config, (program, *first) = self.config, self.ourselves
        part, _, instance = start.partition(" ")
        words = (_quoted(w).replace("$", "$$") for w in (*first, "director", part, config.file))
        has_gpus = any(instance.gpus for instance in config.instances.values())
        carried = (f"{n}={self.environment[n]}" for n in CARRIED if n in self.environment)
        lines = (
            "[Unit]",
            f"Description={title}",
            f"RequiresMountsFor={_quoted(config.file.parent)} {_quoted(config.repository)}",
            "StartLimitIntervalSec=0",
            *needs,
            "\n[Service]",
            "Type=notify",
            f"User={self.user}",
            f"ExecStart={' '.join([_quoted(program), *words, instance]).rstrip()}",
            "Environment=HOME=%C/triton-director",
            *(f"Environment={_quoted(assignment)}" for assignment in carried),
            "CacheDirectory=triton-director",
            f"ReadWritePaths={' '.join(map(_quoted, self._written))}",
            "Restart=always",
            "RestartSec=1",
            "KillMode=mixed",  # The main process ends its children in order.
            "TimeoutStopSec=60",
            "WatchdogSec=60",
            *(["DeviceAllow=char-nvidia* rw"] if has_gpus else []),
            *settings,
            HARDENING,
            "[Install]",
            "WantedBy=multi-user.target\n",
        )
        return HEADER + "\n".join(lines)

    def _instance(self, title: str, *settings: str) -> str:
        needs = ["After=network.target nvidia-persistenced.service"]
        return self._unit(title, "instance %i", needs, settings)

    def texts(self) -> dict[str, str]:
        instances = self.config.instances
        if (port := min(self.config.listen.port, *(one.port for one in instances.values()))) < 1024:
            raise Error(f"the services have no privileges for port {port}. Use one above 1023.")
        names = " ".join(f"triton@{name}.service" for name in instances)
        needs = (f"Wants={names}", f"After=network.target {names}")
        units = {
            ROUTER: self._unit("Triton director", "router", needs, ()),
            TEMPLATE: self._instance("Triton instance %i"),
        }
        for wide in (instance for instance in instances.values() if instance.is_wide):
            # NCCL pins the memory that it shares between GPUs.
            title = f"Triton instance %i, on {wide.hardware}"
            units[f"triton@{wide.name}.service"] = self._instance(title, "LimitMEMLOCK=infinity")
        return units

    def write(self, directory: Path) -> list[Path]:
        """Units that we wrote for instances that have since gone are removed."""
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", self.user):
            raise Error(f"{self.user!r} is not a user's name. Choose one with --user.")
        if self.user == "root":
            log.warning("the services would run as root. Choose another user with --user.")
        texts = self.texts()
        existing = {path: path.read_bytes() for path in directory.glob("triton*.service")}
        ours = [path for path, content in existing.items() if content.startswith(HEADER.encode())]
        if other := next((p for p in existing if p.name in texts and p not in ours), None):
            raise Error(f"{other} was not written by this command. Move it away first.")
        for name, text in texts.items():
            write_atomically(directory / name, encode_text(text), 0o644)
        for path in ours:
            if path.name not in texts:
                path.unlink()
        for needed in self._written:
            needed.mkdir(parents=True, exist_ok=True)
        return [directory / name for name in texts]
