"""Keeping the last files that had no fault, so that a typo cannot stop a part from coming back."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import write_atomically
from triton_runtime.base.formats import Format
from triton_runtime.director.config import STATE, Config, parse_config, read_config
from triton_runtime.director.toml_file import TomlFile

log = logging.getLogger(__name__)

FORMAT = Format(1)


@dataclass(frozen=True)
class DirectorFile:
    """The TOML file, and the file of variables beside it."""

    path: Path
    require_sound: Callable[[Config], None]
    """It raises for what parses, and would still stop a start."""

    @property
    def _copy(self) -> Path:
        return self.path.parent / STATE / "last-good.json"

    def read(self) -> Config:
        self.require_sound(config := read_config(self.path))
        return config

    def _keep(self, config: Config) -> None:
        """Only its owner may read the copy, since variables can be keys."""
        content = FORMAT.encode({"file": config.source.text, "variables": config.variables})
        try:
            if not self._copy.exists() or self._copy.read_bytes() != content:
                write_atomically(self._copy, content)
        except OSError as error:
            log.warning("no copy of %s is kept: %s", self.path, describe(error)[0])

    def _kept(self) -> Config | None:
        with suppress(Error, OSError, KeyError):
            kept = FORMAT.read(self._copy)
            return parse_config(TomlFile(self.path, kept["file"]), kept["variables"])
        return None

    def current(self) -> tuple[Config, Error | OSError | None]:
        """As it is now, or else as it last was without a fault, and with the fault that it has."""
        try:
            self._keep(config := self.read())
        except (Error, OSError) as fault:
            if (kept := self._kept()) is None:
                raise
            with suppress(Error):
                self.require_sound(kept)
                return kept, fault
            raise
        return config, None


def fault_text(fault: Error | OSError) -> str:
    return "\n".join([*describe(fault), "The last good file stays in use until that is corrected."])
