"""The signed manifest at the start of a bundle.

It is a store path in a cache of its own, so that Nix alone can check it. Nix waives the signature
of a path that is named by its content, and no content can have this one's name.
"""

import base64
import hashlib
import json
import re
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle import nar
from triton_runtime.shipping.bundle.archive import Entry, Reader, TarMember
from triton_runtime.shipping.bundle.keys import Key
from triton_runtime.shipping.bundle.nix import Nix, NixError, cache_url

FORMAT = 1
PATH = f"{nar.STORE}/{'0' * 32}-seal"
INFO, ARCHIVE = f"seal/{'0' * 32}.narinfo", f"seal/nar/{'0' * 32}.nar"
MAX_INFO_BYTES, MAX_ARCHIVE_BYTES = 2**12, 2**24


@dataclass(frozen=True)
class Seal:
    release: str
    """The store path that the profile is set to."""
    roots: list[str]
    models: dict[str, str]
    """Their content hashes."""
    base: str | None
    """The name of the bundle that holds what this one leaves out."""
    closure: dict[str, int]
    """The space that each store path needs."""
    carried: dict[str, str]
    """The member that holds each store path."""
    files: list[TarMember]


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


def _narinfo(archive: bytes) -> str:
    return nar.PathInfo(PATH, hashlib.sha256(archive).hexdigest(), len(archive)).narinfo()


def _lay_out(nix: Nix, narinfo: str, archive: bytes) -> None:
    (nix.scratch / ARCHIVE).parent.mkdir(parents=True, exist_ok=True)
    (nix.scratch / ARCHIVE).write_bytes(archive)
    (nix.scratch / INFO).write_text(narinfo)


def sign(nix: Nix, cache: str, paths: list[str], key: Key) -> None:
    arguments = ("store", "sign", "--key-file", "/dev/stdin", *paths)
    nix.run("nix", *arguments, stdin=key.text, store=cache_url(cache))


def write(nix: Nix, manifest: Seal, key: Key) -> list[Entry]:
    text = json.dumps({"format": FORMAT, **asdict(manifest)}, indent=2) + "\n"
    tree = {"install": _first_install(manifest), "manifest.json": text.encode()}
    archive = b"".join(nar.serialise(tree))
    _lay_out(nix, _narinfo(archive), archive)
    sign(nix, "seal", [PATH], key)
    (signature,) = re.findall(r"(?m)^Sig: .*\n", (nix.scratch / INFO).read_text())
    return [Entry.of(INFO, (_narinfo(archive) + signature).encode()), Entry.of(ARCHIVE, archive)]


def _require_signed(nix: Nix, reader: Reader, signer: Key, trusted: Key) -> None:
    if signer.name != trusted.name:
        raise Error(
            f"{reader.file} says that it is signed by {signer.name}, and the key that you trust "
            f"is {trusted.name}. Check both files."
        )
    try:
        nix.run(
            "nix",
            *("store", "verify", "--sigs-needed", "1", PATH),
            store=cache_url("seal"),
            trusted_public_keys=trusted.text,
            secret_key_files="",  # Nix trusts their public halves too.
        )
    except NixError:
        raise Error(
            f"{reader.file} is not signed by your key {trusted.name}. It was altered, or signed "
            "by another key of that name. Check both files."
        ) from None


def read(nix: Nix, reader: Reader, trusted: Key | None) -> Seal:
    """With no key, the result must decide nothing about what is installed."""
    narinfo = reader.small(INFO, MAX_INFO_BYTES).decode("ascii", "replace")
    archive = reader.small(ARCHIVE, MAX_ARCHIVE_BYTES)
    found = re.search(r"Sig: ([!-9;-~]+):([A-Za-z0-9+/]{86}==)", narinfo)
    signer = found and Key(found[1], base64.b64decode(found[2]))
    if not signer or narinfo != f"{_narinfo(archive)}Sig: {signer.text}\n":
        raise reader.damage("its manifest does not match its hash")
    _lay_out(nix, narinfo, archive)
    if trusted:
        _require_signed(nix, reader, signer, trusted)
    text = nix.run("nix", "store", "cat", f"{PATH}/manifest.json", store=cache_url("seal"))
    fields = json.loads(text)
    if (version := fields.pop("format")) != FORMAT:
        raise Error(
            f"{reader.file} has format {version!r}, from a later release. Upgrade triton-runtime, "
            "or install it as on a bare host."
        )
    return Seal(**fields | {"files": [TarMember(**member) for member in fields["files"]]})
