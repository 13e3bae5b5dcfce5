"""A bundle that has been opened, with or without an installer before it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle import installer, seal
from triton_runtime.shipping.bundle.archive import Reader, TarMember
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.paths import CacheEntry, hash_part
from triton_runtime.shipping.nix.store import Parcel

CACHE = "cache"
MAX_ENTRY_BYTES = 2**22


def entry_name(path: str) -> str:
    return f"{CACHE}/{hash_part(path)}.narinfo"


class Bundle:
    def __init__(self, file: Path, trusted: Key | None) -> None:
        """Its seal is checked at once, and each member whenever it is read."""
        self.file, self._reader = file, Reader(file)
        self.size = self._reader.joined.size
        self._start = installer.length(self._reader.joined.read(0, installer.SCRIPT_BYTES))
        opened = seal.read(self._reader, self._start, trusted)
        self.manifest, self.label, self.signer = opened.manifest, opened.label, opened.signer
        self.members = {member.name: member for member in self.manifest.files}
        lengths = (member.length for member in self.members.values())
        *offsets, end = accumulate(lengths, initial=opened.end)
        self._offsets = dict(zip(self.members, offsets, strict=True))
        self._reader.require_end(end)

    def blocks(self, name: str) -> Iterator[bytes]:
        return self._reader.blocks(self._offsets[name], self.members[name])

    def verify(self) -> None:
        """Read every byte."""
        if self._start or self.label.installer_sha256:
            script = TarMember("the installer", self._start, self.label.installer_sha256 or "")
            deque(self._reader.hashed(0, script), 0)
        for name in self.members:
            deque(self.blocks(name), 0)

    def packed_size(self, path: str) -> int | None:
        """None for one that it leaves to its base."""
        name = self.manifest.carried.get(path)
        return self.members[name].size if name else None

    def parcel(self, path: str) -> Parcel:
        """Return a store path that the bundle carries. Its entry must agree with the manifest."""
        name, content = entry_name(path), self.manifest.carried[path]
        with suppress(KeyError, ValueError):
            if self.members[name].size <= MAX_ENTRY_BYTES:
                entry = CacheEntry.parse(b"".join(self.blocks(name)).decode())
                info, closure = entry.info, self.manifest.closure
                is_listed = info.path == path and closure.keys() >= set(info.references)
                if is_listed and info.size <= closure[path] and f"{CACHE}/{entry.url}" == content:
                    return Parcel(entry, partial(self.blocks, content))
        raise Error(f"{self.file} has a malformed {name}. Make the bundle again.")
