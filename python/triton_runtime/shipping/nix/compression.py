"""Store paths as the zstd files of a cache."""

import hashlib
import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file
from triton_runtime.shipping.nix import nar
from triton_runtime.shipping.nix.paths import CacheEntry, PathInfo, hash_part

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

QUICK, SMALL = 3, 9
THREADS = 2  # More would take more memory, and give the same bytes.
# A window of 32 MiB finds the code that a package's programs share. Small jobs save memory.
FAR_MATCHES: dict[int, int] = {
    zstd.CompressionParameter.enable_long_distance_matching: True,
    zstd.CompressionParameter.window_log: 25,
    zstd.CompressionParameter.job_size: 2**24,
    zstd.CompressionParameter.overlap_log: 5,
}


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def squeeze(content: bytes) -> bytes:
    return zstd.compress(content, SMALL)


def compress(info: PathInfo, tree: nar.Node, cache: Path, level: int) -> CacheEntry:
    """Write it in `cache`."""
    url, digest = f"nar/{hash_part(info.path)}.nar.zst", hashlib.sha256()
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.nb_workers: THREADS,
        **(FAR_MATCHES if level == SMALL else {}),
    }
    archive = io.BufferedReader(_Blocks(nar.serialise(tree)), nar.BLOCK_BYTES)
    (file := cache / url).parent.mkdir(exist_ok=True)
    with zstd.ZstdFile(file, "w", options=options) as packed:
        while block := archive.read(nar.BLOCK_BYTES):
            digest.update(block)
            packed.write(block)
    if digest.hexdigest() != info.sha256:
        raise Error(f"{info.path} has changed since it was stored. Build or install it again.")
    return CacheEntry(info, url, "zstd", hash_file(file), file.stat().st_size)


def unpack(entry: CacheEntry, blocks: Iterable[bytes], path: Path) -> None:
    """It takes all of `blocks`, whose source may find a fault only at their end."""
    source = io.BufferedReader(_Blocks(blocks), nar.BLOCK_BYTES)
    archive: io.BufferedIOBase = source
    if entry.compression == "zstd":
        archive = io.BufferedReader(zstd.ZstdFile(source), nar.BLOCK_BYTES)
    remaining = entry.info.size

    def read(size: int) -> bytes:
        """The check for space went by the stated size, and a small file can expand without end."""
        nonlocal remaining
        content = archive.read(min(size, remaining))
        remaining -= len(content)
        return content

    try:
        nar.restore(read, path)
    except (zstd.ZstdError, EOFError) as error:
        raise Error(f"{entry.url} cannot be unpacked: {error}. Copy the bundle again.") from None
    while source.read(nar.BLOCK_BYTES):
        pass
