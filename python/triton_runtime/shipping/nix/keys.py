"""Ed25519 keys and signatures, spelt as Nix spells them."""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import read_text

PUBLIC_BYTES, SECRET_BYTES = 32, 64
NAME = "[!-9;-~]{1,200}"
SPELLING = re.compile(r"([!-9;-~]+):([A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{86}==)")


@dataclass(frozen=True)
class Key:
    """Or a signature, which has its key's name."""

    name: str
    raw: bytes = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Key | None":
        found = SPELLING.fullmatch(text)
        return cls(found[1], base64.b64decode(found[2])) if found else None

    @property
    def text(self) -> str:
        return f"{self.name}:{base64.b64encode(self.raw).decode()}"

    @property
    def public(self) -> "Key":
        """A secret key is a seed and then the public key."""
        return Key(self.name, self.raw[-PUBLIC_BYTES:])

    def sign(self, message: bytes) -> "Key":
        return Key(self.name, SigningKey(self.raw[:PUBLIC_BYTES]).sign(message).signature)

    def has_signed(self, message: bytes, signature: "Key") -> bool:
        try:
            VerifyKey(self.public.raw).verify(message, signature.raw)
        except (BadSignatureError, ValueError):
            return False
        return True


def _read(path: Path) -> Key:
    if (key := Key.parse(read_text(path).strip())) is None:
        fix = "Make one with triton-runtime bundle keygen."
        raise Error(f"{path} is not a key of the form NAME:BASE64. {fix}")
    return key


def read_secret(path: Path) -> Key:
    key = _read(path)
    if len(key.raw) != SECRET_BYTES:
        raise Error(f"{path} is a public key. Sign with the secret one.")
    if not key.has_signed(b"", key.sign(b"")):
        raise Error(f"{path} is damaged, and would sign what no host accepts. Restore it.")
    return key


def read_public(path: Path) -> Key:
    key = _read(path)
    if len(key.raw) != PUBLIC_BYTES:
        raise Error(f"{path} is a secret key. Bring only the public one.")
    return key


def write_pair(stem: Path, name: str | None) -> tuple[Path, Path]:
    """STEM.secret and STEM.public. Each key gets a name of its own, for messages to tell apart."""
    secret, public = (Path(f"{stem}.{half}") for half in ("secret", "public"))
    if taken := next(filter(os.path.lexists, (secret, public)), None):
        raise Error(f"{taken} already exists, and hosts may trust it. Choose another name.")
    signing = SigningKey.generate()
    name = name or f"release-{bytes(signing.verify_key).hex()[:8]}"
    if not re.fullmatch(NAME, name):
        raise Error(f"{name!r} is no name for a key. Use ASCII, with no space or colon.")
    key = Key(name, bytes(signing) + bytes(signing.verify_key))
    write_atomically(secret, f"{key.text}\n".encode())
    write_atomically(public, f"{key.public.text}\n".encode(), 0o644)
    return secret, public
