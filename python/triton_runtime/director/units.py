"""`director units`: the same processes as systemd services."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import encode_text
from triton_runtime.director.config import Config
from triton_runtime.host import units
from triton_runtime.host.units import Starter, quoted

log = logging.getLogger(__name__)

HEADER = "# Written by triton-runtime director units. Keep changes in a drop-in: systemctl edit.\n"
ROUTER, TEMPLATE, TARGET = "triton-director.service", "triton@.service", "triton.target"
INSTALL = "\n[Install]\nWantedBy=multi-user.target\n"


@dataclass(frozen=True)
class Units:
    config: Config
    starter: Starter
    user: str
    environment: Mapping[str, str]

    @property
    def _written(self) -> list[Path]:
        state, sockets = self.config.state, self.config.sockets
        apart = [sockets] if not sockets.is_relative_to(state.resolve()) else []
        store = self.config.variables.get("TRITON_MODEL_STATE_DIR")
        return [state, self.config.logs, *apart, *([Path(store)] if store else [])]

    def _unit(self, title: str, start: str, needs: Iterable[str], settings: Iterable[str]) -> str:
        config, (part, _, instance) = self.config, start.partition(" ")
        has_gpus = any(instance.gpus for instance in config.instances.values())
        carried = (f"{n}={self.environment[n]}" for n in units.CARRIED if n in self.environment)
        lines = (
            "[Unit]",
            f"Description={title}",
            f"RequiresMountsFor={quoted(config.file.parent)} {quoted(config.repository)}",
            "StartLimitIntervalSec=0",
            f"PartOf={TARGET}",
            *needs,
            *(units.lines("before_gpus") if has_gpus else []),
            "\n[Service]",
            f"User={self.user}",
            f"{self.starter.line('director', part, config.file)} {instance}".rstrip(),
            "Environment=HOME=%C/triton-director",
            # For the model store, which must outlive a cache.
            f"Environment={quoted(f'XDG_DATA_HOME={config.state}/data')}",
            *(f"Environment={quoted(assignment)}" for assignment in carried),
            "CacheDirectory=triton-director",
            f"ReadWritePaths={' '.join(map(quoted, self._written))}",
            *units.lines("supervised"),
            *([*units.lines("gpus"), units.MAKE_DEVICES] if has_gpus else []),
            *settings,
            *self.starter.hardening(is_system=True),
            INSTALL,
        )
        return HEADER + "\n".join(lines)

    def _instance(self, title: str, *settings: str) -> str:
        needs = ["After=network.target"]
        return self._unit(title, "instance %i", needs, settings)

    def texts(self) -> dict[str, str]:
        instances = self.config.instances
        units.require_unprivileged(
            self.config.listen.port, *(one.port for one in instances.values())
        )
        names = " ".join(f"triton@{name}.service" for name in instances)
        needs = (f"Wants={names}", f"After=network.target {names}")
        texts = {
            ROUTER: self._unit("Triton director", "router", needs, ()),
            TEMPLATE: self._instance("Triton instance %i"),
        }
        for wide in (instance for instance in instances.values() if instance.is_wide):
            # NCCL pins the memory that it shares between GPUs.
            title = f"Triton instance %i, on {wide.hardware}"
            texts[f"triton@{wide.name}.service"] = self._instance(title, "LimitMEMLOCK=infinity")
        whole = (
            "[Unit]",
            "Description=Triton director and its instances",
            f"Wants={ROUTER} {names}",
        )
        return texts | {TARGET: HEADER + "\n".join([*whole, INSTALL])}

    def write(self, directory: Path) -> list[Path]:
        """Units that we wrote for instances that have since gone are removed."""
        units.require_user_name(self.user, "--user")
        if self.user == "root":
            log.warning("the services would run as root. Choose another user with --user.")
        texts = self.texts()
        existing = [*directory.glob("triton*.service"), *directory.glob(TARGET)]
        ours = [path for path in existing if not units.is_foreign(path, HEADER)]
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
