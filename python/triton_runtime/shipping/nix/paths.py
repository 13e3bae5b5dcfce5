"""What Nix knows of a store path, and the entry for one in a cache."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.nix import nar
from triton_runtime.shipping.nix.keys import Key

STORE = Path("/nix/store")
ALPHABET = "0123456789abcdfghijklmnpqrsvwxyz"
URL = rf"nar/[{ALPHABET}]+\.nar(\.zst)?"
STORE_PATH = re.compile(rf"{STORE}/[{ALPHABET}]{{32}}-[\w+.?=-]{{1,211}}", re.ASCII)


def base32(digest: bytes) -> str:
    number, length = int.from_bytes(digest, "little"), (len(digest) * 8 + 4) // 5
    return "".join(ALPHABET[number >> 5 * place & 31] for place in reversed(range(length)))


def _written(sha256: str) -> str:
    return f"sha256:{base32(bytes.fromhex(sha256))}"


def _hexadecimal(written: str) -> str:
    digits = written.removeprefix("sha256:")[::-1]
    number = sum(ALPHABET.index(digit) << 5 * place for place, digit in enumerate(digits))
    return number.to_bytes(32, "little").hex()


def hash_part(path: str) -> str:
    return Path(path).name[:32]


def name_part(path: str) -> str:
    return Path(path).name[33:]


def as_package(typed: str | Path) -> Path | None:
    """The store path that a link such as `result` leads to."""
    path = Path(typed).resolve()
    return path if path.parent == STORE and path.exists() else None


def require_package(typed: Path) -> Path:
    if not typed.exists():
        raise Error(f"{typed} does not exist. Build it first, with scripts/build or nix build.")
    if (path := as_package(typed)) is None:
        raise Error(f"{typed} is not a package in {STORE}. Give a store path, or a link to one.")
    return path


@dataclass(frozen=True)
class PathInfo:
    path: str
    sha256: str
    size: int
    """These two are of its archive."""
    references: tuple[str, ...] = ()
    is_content_addressed: bool = False

    @classmethod
    def of(cls, name: str, tree: nar.Node, references: Iterable[str] = ()) -> "PathInfo":
        """Named by its content, as `nix store add` would."""
        digest, size, references = hashlib.sha256(), 0, tuple(sorted(set(references)))
        for block in nar.serialise(tree):
            digest.update(block)
            size += len(block)
        fingerprint = ":".join(["source", *references, "sha256", digest.hexdigest(), str(STORE)])
        folded = bytearray(20)
        for index, byte in enumerate(hashlib.sha256(f"{fingerprint}:{name}".encode()).digest()):
            folded[index % 20] ^= byte
        path = f"{STORE}/{base32(bytes(folded))}-{name}"
        return cls(path, digest.hexdigest(), size, references, True)

    @property
    def content_address(self) -> str | None:
        return f"fixed:r:{_written(self.sha256)}" if self.is_content_addressed else None

    @property
    def fingerprint(self) -> bytes:
        """What a signature covers."""
        references = ",".join(sorted(self.references))
        return f"1;{self.path};{_written(self.sha256)};{self.size};{references}".encode()


@dataclass(frozen=True)
class CacheEntry:
    """A `.narinfo` file."""

    info: PathInfo
    url: str
    compression: str
    file_sha256: str
    file_size: int

    @classmethod
    def uncompressed(cls, info: PathInfo) -> "CacheEntry":
        return cls(info, f"nar/{hash_part(info.path)}.nar", "none", info.sha256, info.size)

    @classmethod
    def parse(cls, text: str) -> "CacheEntry":
        """Read an entry, and raise ValueError unless it is well formed."""
        try:
            entry = cls._parse(text)
        except (KeyError, OverflowError) as error:
            raise ValueError(error) from None
        paths = (entry.info.path, *entry.info.references)
        is_known = entry.compression in ("none", "zstd") and re.fullmatch(URL, entry.url)
        if not (is_known and all(map(STORE_PATH.fullmatch, paths)) and entry.info.size > 0):
            raise ValueError(text)
        return entry

    @classmethod
    def _parse(cls, text: str) -> "CacheEntry":
        fields = dict(line.partition(": ")[::2] for line in text.splitlines())
        info = PathInfo(
            fields["StorePath"],
            _hexadecimal(fields["NarHash"]),
            int(fields["NarSize"]),
            tuple(f"{STORE}/{name}" for name in fields["References"].split()),
            fields.get("CA") == f"fixed:r:{fields['NarHash']}",
        )
        file = _hexadecimal(fields["FileHash"]), int(fields["FileSize"])
        return cls(info, fields["URL"], fields["Compression"], *file)

    def text(self, signature: Key | None = None) -> str:
        info = self.info
        fields = {
            "StorePath": info.path,
            "URL": self.url,
            "Compression": self.compression,
            "FileHash": _written(self.file_sha256),
            "FileSize": self.file_size,
            "NarHash": _written(info.sha256),
            "NarSize": info.size,
            "References": " ".join(Path(path).name for path in sorted(info.references)),
            "CA": info.content_address,
            "Sig": signature and signature.text,
        }
        return "".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None)

    def signed(self, secret: Key) -> bytes:
        return self.text(secret.sign(self.info.fingerprint)).encode()
