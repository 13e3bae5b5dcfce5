"""Keeping the last file that had no fault, so that a typo cannot stop a part from coming back."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import write_atomically
from triton_runtime.base.formats import Format
from triton_runtime.deployment import Deployment

log = logging.getLogger(__name__)

FORMAT = Format(1)


@dataclass(frozen=True)
class DeploymentFile:
    """The TOML file, and the file of variables beside it."""

    path: Path
    state: Path
    complete: Callable[[Deployment], Deployment]
    """Applies the command's options, and raises for what parses and would still stop a start."""

    @property
    def _copy(self) -> Path:
        return self.state / "last-good.json"

    def read(self) -> Deployment:
        from triton_runtime.deployment.file import read_file  # Only a run with a file pays for it.

        return self.complete(read_file(self.path, self.state))

    def keep(self, deployment: Deployment) -> None:
        """Save a copy of the files. Only its owner may read it, since variables can be keys."""
        assert deployment.file
        content = FORMAT.encode({"file": deployment.file.text, "variables": deployment.variables})
        try:
            if not self._copy.exists() or self._copy.read_bytes() != content:
                write_atomically(self._copy, content)
        except OSError as error:
            log.warning("no copy of %s is kept: %s", self.path, describe(error)[0])

    def kept(self) -> Deployment | None:
        """Return the deployment of the copy, if there is one that could start."""
        from triton_runtime.deployment.file import parse_file
        from triton_runtime.deployment.toml_file import TomlFile

        with suppress(Error, OSError, KeyError):
            kept = FORMAT.read(self._copy)
            file = TomlFile(self.path, kept["file"])
            return self.complete(parse_file(file, kept["variables"], self.state))
        return None

    def current(self) -> tuple[Deployment, Error | OSError | None]:
        """Return the deployment as it is now, or else the last good one and the file's fault."""
        try:
            deployment = self.read()
        except (Error, OSError) as fault:
            if (kept := self.kept()) is None:
                raise
            return kept, fault
        self.keep(deployment)
        return deployment, None


def fault_text(fault: Error | OSError) -> str:
    return "\n".join([*describe(fault), "The last good file stays in use until that is corrected."])
