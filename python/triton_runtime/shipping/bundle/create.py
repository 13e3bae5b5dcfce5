"""Packing a release into a bundle."""

import errno
import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle import archive, parts, seal
from triton_runtime.shipping.bundle.archive import Entry, TarMember
from triton_runtime.shipping.bundle.reading import CACHE, Bundle, entry_name
from triton_runtime.shipping.bundle.release import Release
from triton_runtime.shipping.nix import compression, nar
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.paths import CacheEntry, PathInfo

log = logging.getLogger(__name__)

# A larger model goes straight into the bundle, so that it needs no room in between.
MAX_COMPRESSED_MODEL_BYTES = 2**30


def _space_for(info: PathInfo) -> int:
    """An archive's size leaves out that each small file takes a whole block."""
    return info.size + min(info.size // 4, 2**26) + 2**16


@dataclass(frozen=True)
class Packer:
    release: Release
    key: Key
    scratch: Path
    base: Bundle | None = None
    installer: bytes = b""

    def _compressed(self, info: PathInfo, tree: nar.Node) -> CacheEntry:
        level = compression.SMALL if self.installer else compression.QUICK
        try:
            return compression.compress(info, tree, self.scratch, level)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            advice = "Free some, or set XDG_CACHE_HOME to another disk."
            raise Error(f"{self.scratch.parent} has no space for the packages. {advice}") from None

    def _entries_of(self, info: PathInfo) -> tuple[Entry, Entry]:
        made = self.release.made.get(info.path)
        if made and info.size > MAX_COMPRESSED_MODEL_BYTES:
            entry, blocks = CacheEntry.uncompressed(info), partial(nar.serialise, made.tree)
        else:
            entry = self._compressed(info, made.tree if made else nar.scan(Path(info.path)))
            blocks = partial(nar.HostFile(self.scratch / entry.url, entry.file_size).blocks)
        member = TarMember(f"{CACHE}/{entry.url}", entry.file_size, entry.file_sha256)
        return Entry.of(entry_name(info.path), entry.signed(self.key)), Entry(member, blocks)

    def _warn_of_losses(self, models: dict[str, int]) -> None:
        before = {*self.base.manifest.models, *self.base.label.model_sizes} if self.base else set()
        for name in sorted(before - models.keys()):
            log.warning("installing this removes the model %s. To keep it, name it too.", name)
        if not self.release.has("bin/triton-serve"):
            log.warning("this release has no server, and installing it replaces the last one.")

    def write(self, file: Path, split: int | None) -> dict[Path, str]:
        """Return the SHA-256 of each file that was written."""
        release, held = self.release, self.base.manifest.closure if self.base else {}
        self._warn_of_losses(sizes := release.model_sizes())
        paths = sorted(release.closure.keys() - held.keys())
        log.info("packing %d of %d store paths", len(paths), len(release.closure))
        with ThreadPoolExecutor(2) as pool:  # One reads small files while the other compresses.
            packed = pool.map(self._entries_of, (release.closure[path] for path in paths))
            pairs = dict(zip(paths, packed, strict=True))
        entries = [Entry.of("sbom.cdx.json", release.sbom), *chain(*pairs.values())]
        manifest = seal.Seal(
            release=release.whole.info.path,
            roots=list(map(str, release.roots)),
            models={model.name: model.manifest.sha256 for model in release.models},
            base=self.base.file.name if self.base else None,
            closure={path: _space_for(info) for path, info in release.closure.items()},
            carried={path: content.member.name for path, (_, content) in pairs.items()},
            files=[entry.member for entry in entries],
        )
        script = hashlib.sha256(self.installer).hexdigest() if self.installer else None
        entries[:0] = seal.write(manifest, seal.Label(release.created, sizes, script), self.key)
        blocks = chain([self.installer], archive.serialise(entries))
        return parts.write(file, blocks, len(self.installer) + archive.size_of(entries), split)
