"""One instance of a model: its files, its device and its share of the cores."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from triton_backend import resident
from triton_backend.config import Config, ConfigError, Parameters
from triton_backend.host import usable_cores


def _path(text: str) -> Path:
    """Through bytes, because a stub that is not mended has ASCII as its file system encoding."""
    return Path(os.fsdecode(text.encode()))


@dataclass(frozen=True)
class Instance:
    artifact_directory: str
    """What Triton calls the model's directory: the one that holds default_model_filename."""
    config: Config
    device: int | None = None
    """The GPU that Triton gave it."""
    warn: Callable[[str], None] = print
    kind: str = "CPU"

    @property
    def file_name(self) -> str:
        return str(self.config.get("default_model_filename", ""))

    @property
    def version_directory(self) -> Path:
        depth = len(PurePosixPath(self.file_name).parent.parts)
        return _path(self.artifact_directory.removesuffix("/.").rsplit("/", depth)[0])

    def file(self, *usual_names: str) -> str:
        """The one that the config names, or else the first of these that is there.

        Triton itself puts the usual name in a config that has none.
        """
        chosen = self.version_directory / _path(self.file_name)
        if chosen.is_dir():
            candidates = [chosen / name for name in usual_names]
        else:
            others = usual_names if self.file_name == usual_names[0] else ()
            candidates = [chosen, *(self.version_directory / name for name in others)]
        found = next(filter(Path.is_file, candidates), candidates[0])
        text = bytes(found).decode()
        if not found.is_file():
            raise ConfigError(f"{text} is missing. Add it, or set default_model_filename.")
        return text

    def library(self, name: str) -> str:
        """One of op_library_filename. If it is not with the model, the loader will search."""
        beside = (home / name for home in (self.version_directory, self.version_directory.parent))
        return str(next(filter(Path.is_file, beside), name))

    @property
    def count(self) -> int:
        """The number of instances that its model has."""
        groups = self.config["instance_group"]
        return max(sum(group["count"] * max(len(group["gpus"]), 1) for group in groups), 1)

    @property
    def cores(self) -> int:
        return max(usable_cores() // self.count, 1)

    def config_file_has(self, pattern: bytes) -> bool:
        """Return whether config.pbtxt itself has a match. Triton hides what it has filled in."""
        file = self.version_directory.with_name("config.pbtxt")
        text = re.sub(rb"#.*", b"", file.read_bytes()) if file.is_file() else b""
        return bool(re.search(pattern, text))

    def give_up_gpu(self, reason: str, fix: str) -> None:
        """On a host with a GPU, Triton also gives it to a model whose config names no kind."""
        if self.config_file_has(rb"\bKIND_GPU\b|\bgpus\s*:"):
            raise ConfigError(f"the config asks for KIND_GPU, and {reason}. {fix}")
        self.warn(f"it runs on the CPU, as {reason}. {fix}")

    def warn_of_unused(self, parameters: Parameters) -> None:
        for name in (name for name in parameters if name != resident.PARAMETER):
            self.warn(f"the parameter {name} has no effect, here or in NVIDIA's backend.")
