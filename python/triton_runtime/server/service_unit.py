"""`triton-runtime service`: `run` as a systemd unit."""

import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import encode_text
from triton_runtime.deployment import SourceSpec
from triton_runtime.host import units
from triton_runtime.host.units import Starter, quoted

HEADER = "# Written by triton-runtime service. Keep changes in a drop-in: systemctl edit.\n"
CREDENTIALS = [
    f"TRITON_{kind}_FILE" for kind in ("OPENAI_API_KEY", "ADMIN_KEY", "TLS_CERT", "TLS_KEY")
]
# A system unit has its own.
HIDDEN = (Path("/tmp"), Path("/var/tmp"))


def _is_public(path: Path) -> bool:
    ways = {*path.parents, *path.resolve().parents}
    return bool(path.stat().st_mode & stat.S_IROTH) and all(
        way.stat().st_mode & stat.S_IXOTH for way in ways
    )


def _word(source: SourceSpec) -> str:
    return f"{source.name}={source.location}" if source.name else source.location


@dataclass(frozen=True)
class RunUnit:
    name: str
    starter: Starter
    file: Path | None
    sources: Sequence[SourceSpec]
    """Those of the file, or else those to name in its place."""
    variables: Mapping[str, str]
    is_system: bool
    account: str | None
    """Without one, a system unit gets a user that exists only while it runs."""
    has_driver: bool

    @property
    def _is_dynamic(self) -> bool:
        return self.is_system and self.account is None

    @property
    def _paths(self) -> list[Path]:
        paths = (self.file, *(source.path for source in self.sources))
        return [Path(self.starter.words[0]), *filter(None, paths)]

    def _require_reachable(self) -> None:
        for path in self._paths if self.is_system else ():
            if any(map(path.resolve().is_relative_to, HIDDEN)):
                raise Error(
                    f"the service has a /tmp of its own, and would not see {path}. Move it."
                )
            if self._is_dynamic and not _is_public(path):
                fix = "Move it, or name who can with --run-as."
                raise Error(
                    f"the service would have a user of its own, who cannot read {path}. {fix}"
                )

    def _settings(self) -> Iterator[str]:
        for name, value in self.variables.items():
            if self._is_dynamic and name in CREDENTIALS:
                if re.search(r"""[\s"'\\]""", value):  # Systemd 257 then fails the start.
                    raise Error(
                        f"systemd cannot pass on {value!r}. Rename it with no space or quote."
                    )
                yield f"LoadCredential={name}:{quoted(value)[1:-1]}"
                yield f"Environment={name}=%d/{name}"
            else:
                yield f"Environment={quoted(f'{name}={value}')}"

    def _identity(self) -> Iterator[str]:
        if self.is_system:
            yield f"User={self.account}" if self.account else "DynamicUser=yes"
            yield from units.lines("own_directories")
            yield f"Environment={' '.join(units.lines('own_variables'))}"
            yield from units.lines("gpus")

    def text(self) -> str:
        file = [self.file] if self.file else []
        unit = units.ServiceUnit(
            description="Triton",
            starter=self.starter,
            arguments=["run", "--", *(file or map(_word, self.sources))],
            is_system=self.is_system,
            has_gpus=self.has_driver,
            mounts=self._paths,
            dependencies=["After=network.target"] if self.is_system else [],
            settings=[
                self.starter.line("ExecReload", "reload", *file),
                *self._identity(),
                *self._settings(),
                # It may have a model to fetch. `run` itself limits the loading.
                "TimeoutStartSec=infinity",
            ],
        )
        return HEADER + unit.text()

    def write(self, directory: Path) -> Path:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", self.name, re.ASCII):
            raise Error(f"{self.name!r} is no name for a unit. Use up to 40 of A-Z a-z 0-9 . _ -.")
        if self.account is not None:
            units.require_user_name(self.account, "--run-as")
        self._require_reachable()
        file, text = directory / f"{self.name}.service", encode_text(self.text())
        if units.is_foreign(file, HEADER):
            raise Error(f"{file} was not written by this command. Choose another --name.")
        write_atomically(file, text, 0o644)
        return file
