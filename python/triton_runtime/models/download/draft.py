"""A file that is being appended to, and the hashes of all that it holds."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import BinaryIO

from triton_runtime.base.process import in_background
from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.sources.listing import SourceFile

LARGE_BYTES = 2**20

Advance = Callable[[int], None]


def _write_directly(descriptor: int, data: bytes | memoryview) -> int:
    """Past the page cache, which costs more than SHA-256 does. Returns how much was written."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
        return os.write(descriptor, data)
    except OSError as error:
        if error.errno != errno.EINVAL:  # It is not whole blocks, or the file system cannot.
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)


class Draft:
    def __init__(self, file: BinaryIO, checksum: Checksum | None, advance: Advance) -> None:
        """`file` is at its end. What it already holds is hashed first."""
        self._file, self._advance = file, advance
        # We take the SHA-256 anyway, so a source's own needs no second pass.
        self._stated_sha256 = checksum.as_sha256() if checksum else None
        self._checksum = None if self._stated_sha256 else checksum
        self._sha256 = hashlib.sha256()
        self._hashing: list[Future[None]] = []
        self._syncing: Future[None] | None = None
        if file.tell():
            file.seek(0)
            while earlier := file.read(8 * LARGE_BYTES):
                self._hash(earlier)

    def _finish_hashing(self) -> None:
        while self._hashing:
            self._hashing.pop().result()

    def _finish_syncing(self) -> None:
        if self._syncing:
            self._syncing.result()

    def _hash(self, data: bytes | memoryview) -> None:
        """Hashing is slower than the network, so each hash of a large piece gets a thread."""
        self._finish_hashing()
        for hasher in (self._sha256, self._checksum) if self._checksum else (self._sha256,):
            if len(data) > LARGE_BYTES:
                self._hashing.append(in_background(partial(hasher.update, data)))
            else:
                hasher.update(data)

    def append(self, data: bytes | memoryview) -> None:
        self._hash(data)
        if written := _write_directly(self._file.fileno(), data) if len(data) > LARGE_BYTES else 0:
            self._file.seek(0, os.SEEK_END)
        self._file.write(data[written:])
        self._file.flush()
        if len(data) > LARGE_BYTES and (not self._syncing or self._syncing.done()):
            # The disk empties its own cache meanwhile, and the final sync has little to wait for.
            self._finish_syncing()
            self._syncing = in_background(partial(os.fdatasync, self._file.fileno()))
        self._advance(len(data))

    def verified_sha256(self, source: SourceFile) -> str | None:
        self._finish_hashing()
        self._finish_syncing()
        sha256 = self._sha256.hexdigest()
        is_stated = {source.sha256, self._stated_sha256} <= {None, sha256}
        is_right = is_stated and self._file.tell() == source.size
        return sha256 if is_right and (not self._checksum or self._checksum.matches()) else None
