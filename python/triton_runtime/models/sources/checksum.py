"""Checking bytes, as they arrive, against a source's own checksum."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any


class _Crc32:
    def __init__(self) -> None:
        self._value = 0

    def update(self, data: bytes | memoryview) -> None:
        self._value = zlib.crc32(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(4, "big")


def _new(algorithm: str) -> Any:
    return _Crc32() if algorithm == "crc32" else hashlib.new(algorithm, usedforsecurity=False)


class Checksum:
    """With `parts`, it is S3's kind: a digest of the digests of parts of those sizes."""

    def __init__(self, algorithm: str, expected: bytes, parts: Sequence[int] = ()) -> None:
        self.algorithm = algorithm
        self._expected = expected
        self._parts, self._is_of_parts = list(reversed(parts)), bool(parts)
        self._whole, self._part = _new(algorithm), _new(algorithm)

    @classmethod
    def of_git_blob(cls, blob_id: str, size: int) -> "Checksum":
        checksum = cls("sha1", bytes.fromhex(blob_id))
        checksum.update(b"blob %d\0" % size)
        return checksum

    def as_sha256(self) -> str | None:
        """If it is that of the whole file."""
        return (
            self._expected.hex() if self.algorithm == "sha256" and not self._is_of_parts else None
        )

    def update(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while self._parts and len(rest) >= self._parts[-1]:
            size = self._parts.pop()
            self._part.update(rest[:size])
            self._whole.update(self._part.digest())
            self._part, rest = _new(self.algorithm), rest[size:]
        if self._parts:
            self._parts[-1] -= len(rest)
        (self._part if self._parts else self._whole).update(rest)

    def matches(self) -> bool:
        return bool(self._whole.digest() == self._expected)
