"""What our systemd units share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import own_command
from triton_runtime.host.prefix import Prefix

# These say where the server and its backends are, which a service would not otherwise know.
CARRIED = ("FLOX_ENV", "FLOX_ENV_PROJECT", "TRITON_SERVER_BIN", "TRITON_BACKEND_DIR")
GPUS = "DeviceAllow=char-nvidia* rw"
SUPERVISED = (
    "Type=notify",
    "Restart=always",
    "RestartSec=1",
    "KillMode=mixed",  # The main process ends its children in order.
    "TimeoutStopSec=60",
    "WatchdogSec=60",
)

# Left out: MemoryDenyWriteExecute, since models compile kernels, and PrivateUsers and ProcSubset,
# which would hide the stubs from the router and /proc/driver from CUDA.
HARDENING = {
    "LockPersonality": "yes",
    "NoNewPrivileges": "yes",
    "RestrictAddressFamilies": "AF_UNIX AF_INET AF_INET6 AF_NETLINK",
    "RestrictNamespaces": "yes",
    "RestrictRealtime": "yes",
    "RestrictSUIDSGID": "yes",
    "SystemCallArchitectures": "native",
    "SystemCallErrorNumber": "EPERM",
    "SystemCallFilter": "@system-service pidfd_getfd",
    "UMask": "0027",
}
# A user's own systemd lacks the privileges for these.
SYSTEM_HARDENING = {
    "CapabilityBoundingSet": "",
    "DevicePolicy": "closed",
    "PrivateTmp": "yes",
    "ProtectControlGroups": "yes",
    "ProtectHome": "read-only",
    "ProtectHostname": "yes",
    "ProtectKernelLogs": "yes",
    "ProtectKernelModules": "yes",
    "ProtectKernelTunables": "yes",
    "ProtectProc": "invisible",
    "ProtectSystem": "strict",
}
FOR_LAUNCHER = {
    "RestrictNamespaces": "user mnt",
    "SystemCallFilter": f"{HARDENING['SystemCallFilter']} mount chroot",
}


def quoted(text: object) -> str:
    """One word, with no specifier."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", str(text)).replace("%", "%%")
    if re.search(r"[\x00-\x1f\x7f\udc80-\udcff]", escaped):
        raise Error(f"{str(text)!r} has a character that a unit cannot hold. Use a plainer path.")
    return f'"{escaped}"'


def require_unprivileged(*ports: int) -> None:
    if (port := min(ports)) < 1024:
        raise Error(f"a service has no privileges for port {port}. Use one above 1023.")


def require_user_name(name: str, option: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", name):
        raise Error(f"{name!r} is not a user's name. Choose one with {option}.")


@dataclass(frozen=True)
class Starter:
    """How a unit starts `triton-runtime`."""

    words: Sequence[str]
    enters_namespace: bool = False

    @classmethod
    def of(cls, typed: Path) -> "Starter":
        """By the running command as it was typed, since a link's target would get no upgrades."""
        prefix = Prefix.of(typed.absolute().parent.parent)
        if prefix and prefix.launcher.exists():
            return cls([str(prefix.commands / "triton-runtime")], enters_namespace=True)
        return cls(own_command(typed.absolute()))

    def line(self, *arguments: str | Path) -> str:
        program, *first = self.words
        words = (quoted(word).replace("$", "$$") for word in (*first, *arguments))
        return f"ExecStart={' '.join([quoted(program), *words])}"

    def hardening(self, is_system: bool) -> list[str]:
        chosen = HARDENING | (SYSTEM_HARDENING if is_system else {})
        chosen |= FOR_LAUNCHER if self.enters_namespace else {}
        return [f"{name}={value}" for name, value in sorted(chosen.items())]
