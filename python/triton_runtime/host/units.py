"""What our systemd units share."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomllib

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import own_command
from triton_runtime.host.prefix import Prefix

# These say where the server and its backends are, which a service would not otherwise know.
CARRIED = ("FLOX_ENV", "FLOX_ENV_PROJECT", "TRITON_SERVER_BIN", "TRITON_BACKEND_DIR")
SHARED: dict[str, dict[str, str]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
# CUDA has this setuid program make its devices, which NoNewPrivileges stops. The + lifts that.
MAKE_DEVICES = "ExecStartPre=-+nvidia-modprobe -u -c=0"
FOR_LAUNCHER = {
    "RestrictNamespaces": "user mnt",
    "SystemCallFilter": f"{SHARED['hardening']['SystemCallFilter']} mount chroot",
}


def lines(section: str) -> list[str]:
    """Of units.toml."""
    return [f"{name}={value}" for name, value in SHARED[section].items()]


def quoted(text: object) -> str:
    """One word, with no specifier."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", str(text)).replace("%", "%%")
    if re.search(r"[\x00-\x1f\x7f\udc80-\udcff]", escaped):
        raise Error(f"{str(text)!r} has a character that a unit cannot hold. Use a plainer path.")
    return f'"{escaped}"'


def is_foreign(file: Path, header: str) -> bool:
    """Whether a unit is there that the command with this first line did not write."""
    return os.path.lexists(file) and not (
        file.is_file() and file.read_bytes().startswith(header.encode())
    )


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

    def line(self, key: str, *arguments: str | Path) -> str:
        """Return the setting, such as ExecStart, that runs it with these arguments."""
        program, *first = self.words
        words = (quoted(word).replace("$", "$$") for word in (*first, *arguments))
        return f"{key}={' '.join([quoted(program), *words])}"

    def hardening(self, is_system: bool) -> list[str]:
        chosen = SHARED["hardening"] | (SHARED["system_hardening"] if is_system else {})
        chosen |= FOR_LAUNCHER if self.enters_namespace else {}
        return [f"{name}={value}" for name, value in sorted(chosen.items())]


@dataclass(frozen=True, kw_only=True)
class ServiceUnit:
    """A hardened service that runs one of our supervised commands."""

    description: str
    starter: Starter
    arguments: Sequence[str | Path]
    takes_instance: bool = False
    """Whether it is a template, whose instance's name is the last argument."""
    is_system: bool = True
    has_gpus: bool
    mounts: Sequence[Path]
    dependencies: Sequence[str]
    settings: Sequence[str]

    def text(self) -> str:
        may_use_devices = self.has_gpus and self.is_system
        start = self.starter.line("ExecStart", *self.arguments)
        parts = (
            "[Unit]",
            f"Description={self.description}",
            f"RequiresMountsFor={' '.join(map(quoted, self.mounts))}",
            "StartLimitIntervalSec=0",
            *self.dependencies,
            *(lines("before_gpus") if may_use_devices else []),
            "\n[Service]",
            f"{start} %i" if self.takes_instance else start,
            *([MAKE_DEVICES] if self.has_gpus else []),
            *self.settings,
            *lines("supervised"),
            *self.starter.hardening(self.is_system),
            install_section(self.is_system),
        )
        return "\n".join(parts)


def install_section(is_system: bool) -> str:
    return f"\n[Install]\nWantedBy={'multi-user' if is_system else 'default'}.target\n"


def with_credentials_of(main_pid: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with each credential's path as the unit's main process sees it.

    systemd hides credentials from ExecReload, though that runs as the same user.
    """
    return {
        name: f"/proc/{main_pid}/root{value}" if value.startswith("/run/credentials/") else value
        for name, value in environment.items()
    }
