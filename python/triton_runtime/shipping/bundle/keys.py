"""The key files that `nix key` writes."""

import base64
import re
from dataclasses import dataclass, field
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.text import read_text

PUBLIC_BYTES, SECRET_BYTES = 32, 64
MAKE_PUBLIC = "nix key convert-secret-to-public"


@dataclass(frozen=True)
class Key:
    name: str
    raw: bytes = field(repr=False)

    @property
    def text(self) -> str:
        return f"{self.name}:{base64.b64encode(self.raw).decode()}"


def _read(path: Path, maker: str) -> Key:
    pattern = r"([!-9;-~]+):([A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{86}==)"
    if not (found := re.fullmatch(pattern, read_text(path).strip())):
        raise Error(f"{path} is not a key of the form NAME:BASE64. Make one with {maker}.")
    return Key(found[1], base64.b64decode(found[2]))


def read_secret(path: Path) -> Key:
    key = _read(path, "nix key generate-secret --key-name NAME")
    if len(key.raw) != SECRET_BYTES:
        raise Error(f"{path} is a public key. Sign with the secret one.")
    return key


def read_public(path: Path) -> Key:
    key = _read(path, MAKE_PUBLIC)
    if len(key.raw) != PUBLIC_BYTES:
        raise Error(f"{path} is a secret key. Bring only the public one, from {MAKE_PUBLIC}.")
    return key
