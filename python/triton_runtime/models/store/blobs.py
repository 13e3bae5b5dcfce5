"""Each distinct file once, named by its SHA-256. A model is a directory of hard links to these.

Symbolic links would not do: Triton refuses a library that links out of its directory, and code
that resolves its own path would lose its neighbours.
"""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import stamp, write_atomically
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.manifest import Content, Manifest


def _read_only_mode(start: bytes) -> int:
    """Buckets and the Hub keep no modes, so a program is known by its first bytes."""
    return 0o555 if start.startswith((b"#!", b"\x7fELF")) else 0o444


class Blobs:
    def __init__(self, directory: Path, digests: Digests) -> None:
        self.directory = directory
        self.digests = digests

    def path(self, sha256: str) -> Path:
        return self.directory / sha256

    def __iter__(self) -> Iterator[Path]:
        return self.directory.glob("*")

    def has(self, sha256: str) -> bool:
        """Whether the file is here and undamaged."""
        try:
            return self.digests.of(self.path(sha256)) == sha256
        except OSError:
            return False

    def adopt(self, draft: Path, sha256: str) -> None:
        """Move in a file that was hashed as it was written."""
        if self.has(sha256):
            draft.unlink()
            return
        with draft.open("rb", buffering=0) as file:
            os.fchmod(file.fileno(), _read_only_mode(file.read(4)))
            draft.replace(self.path(sha256))
            self.digests.set(stamp(os.fstat(file.fileno())), sha256)

    def add(self, content: bytes) -> Content:
        sha256 = hashlib.sha256(content).hexdigest()
        if not self.has(sha256):
            write_atomically(self.path(sha256), content, _read_only_mode(content))
            self.digests.rehash(self.path(sha256))
        return Content(len(content), sha256)

    def build(self, manifest: Manifest, root: Path) -> None:
        """Make the directory that `manifest` lists. The caller knows that its files are here."""
        for name in ("", *sorted(manifest.directories)):
            (root / name).mkdir()
        for name, content in manifest.files.items():
            self._link(self.path(content.sha256), root / name)

    def _link(self, blob: Path, path: Path) -> None:
        try:
            with self.digests.relinking(blob):
                path.hardlink_to(blob)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK):
                raise
            raise Error(
                f"cannot make a hard link to {blob}: {error.strerror}. Run as the store's owner, "
                "with TRITON_MODEL_STATE_DIR on a file system that has hard links."
            ) from error

    def unlink(self, path: Path) -> None:
        """Remove one of a file's links without making the others look changed."""
        sha256 = self.digests.get(stamp(path.lstat()))
        if sha256 and self.path(sha256).exists():
            with self.digests.relinking(self.path(sha256)):
                path.unlink()
        else:
            path.unlink()

    def remove_tree(self, root: Path) -> None:
        with suppress(FileNotFoundError):
            if root.is_symlink() or not root.is_dir():
                self.unlink(root)
                return
            for path in list(root.iterdir()):
                self.remove_tree(path)
            root.rmdir()
