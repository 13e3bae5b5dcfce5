"""`director units`: the same processes as systemd services."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import encode_text
from triton_runtime.deployment import Deployment
from triton_runtime.host import units
from triton_runtime.host.units import Starter, quoted

log = logging.getLogger(__name__)

HEADER = "# Written by triton-runtime director units. Keep changes in a drop-in: systemctl edit.\n"
ROUTER, TEMPLATE, TARGET = "triton-director.service", "triton@.service", "triton.target"
# With this, systemd keeps the router's listening sockets open while it restarts.
KEEP_SOCKETS = "FileDescriptorStoreMax=8"


@dataclass(frozen=True)
class Units:
    deployment: Deployment
    file: Path
    starter: Starter
    user: str
    environment: Mapping[str, str]

    @property
    def _written(self) -> list[Path]:
        deployment = self.deployment
        sockets = {one.sockets.parent for one in deployment.instances.values() if one.sockets}
        apart = [path for path in sockets if not path.is_relative_to(deployment.state.resolve())]
        store = deployment.variables.get("TRITON_MODEL_STATE_DIR")
        return [deployment.state, deployment.logs, *apart, *([Path(store)] if store else [])]

    def _unit(self, title: str, part: str, needs: Iterable[str], settings: Iterable[str]) -> str:
        deployment = self.deployment
        has_gpus = any(instance.gpus for instance in deployment.instances.values())
        carried = (f"{n}={self.environment[n]}" for n in units.CARRIED if n in self.environment)
        unit = units.ServiceUnit(
            description=title,
            starter=self.starter,
            arguments=["director", part, self.file],
            takes_instance=part == "instance",
            has_gpus=has_gpus,
            mounts=[self.file.parent, *filter(None, (one.path for one in deployment.sources))],
            dependencies=[f"PartOf={TARGET}", *needs],
            settings=[
                f"User={self.user}",
                "Environment=HOME=%C/triton-director",
                # For the model store, which must outlive a cache.
                f"Environment={quoted(f'XDG_DATA_HOME={deployment.state}/data')}",
                *(f"Environment={quoted(assignment)}" for assignment in carried),
                "CacheDirectory=triton-director",
                f"ReadWritePaths={' '.join(map(quoted, self._written))}",
                *(units.lines("gpus") if has_gpus else []),
                *settings,
            ],
        )
        return HEADER + unit.text()

    def _instance(self, title: str, *settings: str) -> str:
        return self._unit(title, "instance", ["After=network.target"], settings)

    def texts(self) -> dict[str, str]:
        instances = self.deployment.instances
        units.require_unprivileged(
            self.deployment.listen.port, *(one.endpoints[0].port for one in instances.values())
        )
        names = " ".join(f"triton@{name}.service" for name in instances)
        needs = (f"Wants={names}", f"After=network.target {names}")
        texts = {
            ROUTER: self._unit("Triton director", "router", needs, [KEEP_SOCKETS]),
            TEMPLATE: self._instance("Triton instance %i"),
        }
        for wide in (instance for instance in instances.values() if instance.is_wide):
            # NCCL pins the memory that it shares between GPUs.
            title = f"Triton instance %i, on GPUs {', '.join(map(str, wide.gpus or ()))}"
            texts[f"triton@{wide.name}.service"] = self._instance(title, "LimitMEMLOCK=infinity")
        whole = (
            "[Unit]",
            "Description=Triton director and its instances",
            f"Wants={ROUTER} {names}",
        )
        return texts | {TARGET: HEADER + "\n".join([*whole, units.install_section(is_system=True)])}

    def write(self, directory: Path) -> list[Path]:
        """Write the units, and remove those that we wrote for instances that have since gone."""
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
