"""A model's own Python packages: what it asks for, the lock, and where they are installed."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from triton_runtime.base.files import hash_file
from triton_runtime.base.formats import Format
from triton_runtime.base.text import BadFile, Json, read_object, read_text
from triton_runtime.base.walk import with_steps

REQUIREMENTS, LOCK, PACKAGES = "requirements.txt", "requirements.lock.json", "python-packages"
ENVIRONMENT, MODEL_DIRECTORY = "EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY"
# The stub's, too: an install has one Python.
PYTHON = f"3.{sys.version_info.minor}"
INSTALLED = f"{PACKAGES}/{PYTHON}"
# That of scripts/pin-wheels, so that wheelsFrom reads a lock too.
FORMAT = Format(1)
INCLUDE = re.compile(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)")


def lines_of(file: Path) -> list[str]:
    """Without comments, so that neither those nor a line ending outdate a lock."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(file).split("\n"))
    return list(filter(None, lines))


def fingerprint(model: Path) -> str:
    """Of requirements.txt, the files that it includes, and any wheels that the model carries."""

    def includes(file: Path) -> Iterator[Path]:
        named = (file.parent / name for name in INCLUDE.findall("\n".join(lines_of(file))))
        return (path.resolve() for path in named if path.is_file())

    texts = map(lines_of, with_steps([model / REQUIREMENTS], includes))
    wheels = map(hash_file, sorted(model.glob("**/*.whl")))
    return hashlib.sha256(json.dumps([*texts, *wheels]).encode()).hexdigest()


def are_wanted(config: Any, has_use: bool) -> bool:
    """With an environment of its own, the file is only the record of how that was made."""
    return has_use and ENVIRONMENT not in config.parameters


@dataclass(frozen=True)
class Lock:
    python: str
    requirements_sha256: str
    wheels: dict[str, Json]
    """By name: the file, its SHA-256 and the names that it requires."""

    @classmethod
    def read(cls, path: Path) -> "Lock":
        fields = read_object(path)
        try:
            if fields.pop("format") == FORMAT.version:
                lock = cls(**fields)
                if all({"file", "sha256"} <= wheel.keys() for wheel in lock.wheels.values()):
                    return lock
        except (AttributeError, KeyError, TypeError):
            pass
        raise BadFile(
            path, f"it is no lock of format {FORMAT.version}.", "Remove it, and lock again."
        )

    def encode(self) -> bytes:
        return FORMAT.encode(asdict(self))

    def is_for(self, model: Path) -> bool:
        return (self.python, self.requirements_sha256) == (PYTHON, fingerprint(model))
