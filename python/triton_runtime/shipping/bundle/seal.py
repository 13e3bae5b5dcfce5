"""The signed start of a bundle.

It is a store path in a cache of its own, so that Nix alone can check it. Nix waives the signature
of a path that is named by its content, and no content can have this one's name.
"""

import hashlib
import io
import json
import re
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle.archive import Entry, Reader, TarMember
from triton_runtime.shipping.nix import nar
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.paths import STORE, STORE_PATH, CacheEntry, PathInfo

FORMAT = 1
PATH = f"{STORE}/{'0' * 32}-seal"
INFO, ARCHIVE = f"seal/{'0' * 32}.narinfo", f"seal/nar/{'0' * 32}.nar"
MAX_INFO_BYTES, MAX_ARCHIVE_BYTES = 2**12, 2**24
MEMBER_NAME = re.compile(r"[\w./-]{1,255}", re.ASCII)


@dataclass(frozen=True)
class Seal:
    """`manifest.json`. The first release refuses one with any other field."""

    release: str
    """The store path that the profile is set to."""
    roots: list[str]
    models: dict[str, str]
    """The content hashes of those that are in none of the roots."""
    base: str | None
    """The name of the bundle that holds what this one leaves out."""
    closure: dict[str, int]
    """The space that each store path needs."""
    carried: dict[str, str]
    """The member that holds each store path."""
    files: list[TarMember]


@dataclass(frozen=True)
class Label:
    """`label.json`, which the first release neither wrote nor reads. It may gain fields."""

    created: str | None = None
    model_sizes: dict[str, int] = field(default_factory=dict)
    installer_sha256: str | None = None
    """Of all that comes before the seal."""


@dataclass(frozen=True)
class Opened:
    manifest: Seal
    label: Label
    signer: str
    end: int


def _first_install(manifest: Seal) -> bytes:
    values = {
        "release": manifest.release,
        "base": manifest.base or "",
        "kibibytes": str(sum(manifest.closure.values()) >> 10),
        "files": "\n".join(f"{member.sha256}:{member.name}" for member in manifest.files),
    }
    lines = [f"{name}={shlex.quote(value)}\n" for name, value in values.items()]
    script = "".join(lines) + Path(__file__).with_name("first_install.sh").read_text()
    return script.encode(errors="replace")


def _entry(archive: bytes) -> CacheEntry:
    info = PathInfo(PATH, hashlib.sha256(archive).hexdigest(), len(archive))
    return CacheEntry.uncompressed(info)


def write(manifest: Seal, label: Label, key: Key) -> list[Entry]:
    def encode(document: Seal | Label) -> bytes:
        return (json.dumps({"format": FORMAT, **asdict(document)}, indent=2) + "\n").encode()

    tree = {"manifest.json": encode(manifest), "label.json": encode(label)}
    archive = b"".join(nar.serialise(tree | {"install": _first_install(manifest)}))
    return [Entry.of(INFO, _entry(archive).signed(key)), Entry.of(ARCHIVE, archive)]


def _require_signed(file: Path, entry: CacheEntry, signature: Key, trusted: Key) -> None:
    if signature.name != trusted.name:
        raise Error(
            f"{file} says that it is signed by {signature.name}, and the key that you trust "
            f"is {trusted.name}. Check both files."
        )
    if not trusted.has_signed(entry.info.fingerprint, signature):
        raise Error(
            f"{file} is not signed by your key {trusted.name}. It was altered, or signed "
            "by another key of that name. Check both files."
        )


def _is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**60


def _is_well_formed(manifest: Seal, label: Label) -> bool:
    """Check each value, since `inspect` and `--since` read a manifest that nothing vouches for.

    A value of the wrong type may also raise AttributeError or TypeError.
    """
    names = [member.name for member in manifest.files]
    paths = [manifest.release, *manifest.roots, *manifest.closure, *manifest.carried]
    sizes = [*manifest.closure.values(), *label.model_sizes.values()]
    sizes += [member.size for member in manifest.files]
    texts = [*manifest.models.values(), *(member.sha256 for member in manifest.files)]
    optional = (manifest.base, label.created, label.installer_sha256)
    texts += [text for text in optional if text is not None]
    return (
        isinstance(manifest.roots, list)
        and all(map(STORE_PATH.fullmatch, paths))
        and all(map(_is_size, sizes))
        and all(isinstance(text, str) for text in texts)
        and all(map(MEMBER_NAME.fullmatch, names))
        and len(set(names)) == len(names)
        and set(manifest.carried.values()) <= set(names)
        and manifest.release in manifest.closure
    )


def _parse(file: Path, archive: bytes) -> tuple[Seal, Label]:
    files = nar.files_in(io.BytesIO(archive).read, MAX_ARCHIVE_BYTES)
    with suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
        listed, more = json.loads(files["manifest.json"]), json.loads(files.get("label.json", "{}"))
        if (version := listed.pop("format")) != FORMAT:
            raise Error(
                f"{file} has format {version!r}, from a later release. Upgrade triton-runtime, "
                "or install it as on a bare host."
            )
        manifest = Seal(**listed | {"files": [TarMember(**member) for member in listed["files"]]})
        label = Label(**{f.name: more[f.name] for f in fields(Label) if f.name in more})
        if _is_well_formed(manifest, label):
            return manifest, label
    raise Error(f"{file} has a manifest that cannot be read. Check the file.")


def read(reader: Reader, start: int, trusted: Key | None) -> Opened:
    """With no key, the result must decide nothing about what is installed."""
    written, middle = reader.small(start, INFO, MAX_INFO_BYTES)
    archive, end = reader.small(middle, ARCHIVE, MAX_ARCHIVE_BYTES)
    narinfo, entry = written.decode("ascii", "replace"), _entry(archive)
    signature = Key.parse(narinfo.rpartition("Sig: ")[2].strip())
    if not signature or narinfo != entry.text(signature):
        raise reader.damage("its manifest does not match its hash", start, end - start)
    if trusted:
        _require_signed(reader.file, entry, signature, trusted)
    return Opened(*_parse(reader.file, archive), signature.name, end)
