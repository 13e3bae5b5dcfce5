"""A server's own copy of an assembled directory, which no update changes.

Every release of an install assembles into the same directory, and Triton reads its directories
again whenever a stub starts. So a server gets a snapshot: the release's entries are copied, which
is cheap since they are links, and every other entry is a link to the shared directory's.
"""

import atexit
import logging
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in
from triton_runtime.base.formats import Format
from triton_runtime.base.text import Json
from triton_runtime.host import private
from triton_runtime.models.store.shelf import Copy, Directory, Link, Shelf, Shelved, Tree

FORMAT = Format(1)
SERVERS, RECORD = ".assembled/servers", "release.json"


class Snapshots:
    """Takes the snapshots of one assembled directory, and keeps their links up to date."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._shared = shelf, shelf.directory
        self._home = self._shared.parent / SERVERS
        self._record = shelf.state / RECORD

    def _recorded(self) -> Json:
        with suppress(OSError, Error):
            return FORMAT.read(self._record)
        return {}

    def _roots(self) -> list[Path]:
        return sorted(self._home.glob(f"{self._shared.name}-*"))

    def _unused_root(self) -> Path:
        return self._home / f"{self._shared.name}-{os.urandom(4).hex()}"

    def _shelf_in(self, root: Path) -> Shelf:
        return Shelf(root / self._shared.name, logging.DEBUG)

    def _links(self, without: Collection[str]) -> dict[str, Shelved]:
        entries = directories_in(self._shared.resolve())
        return {name: path for name, path in entries.items() if name not in without}

    def _copy(self, name: str, snapshot: Path) -> Shelved:
        """Return an entry as it is now, with its links to other entries kept in the snapshot."""
        source = (self._shared / name).resolve()
        if not source.is_relative_to(self._shelf.state.resolve()):
            return source
        tree: Tree = {}
        for directory, directories, files in os.walk(source):
            for path in (Path(directory, inner) for inner in (*directories, *files)):
                key = str(path.relative_to(source))
                if not path.is_symlink():
                    tree[key] = Directory() if path.is_dir() else Copy.of(path)
                elif (target := path.readlink()).is_relative_to(self._shared):
                    tree[key] = Link(snapshot / target.relative_to(self._shared))
                else:
                    tree[key] = Link(target)
        return tree

    def _follow(self) -> None:
        private.sweep(self._unused_root())
        packaged, shared = self._recorded().get("entries", ()), self._shared.resolve()
        for root in self._roots():
            shelf = self._shelf_in(root)
            # An entry that is no link to the shared directory is of the server's own release.
            own = {name for name, target in shelf.targets().items() if target.parent != shared}
            if shelf.directory.is_dir():
                shelf.sync(self._links({*own, *packaged}), own)

    def note_assembly(self, release: Sequence[Path], entries: Collection[str]) -> None:
        """Record which entries are the release's. The caller holds the shelf's lock."""
        owned = sorted(filter(self._shelf.owns, entries))
        fields = {"release": list(map(str, release)), "entries": owned}
        if fields != self._recorded():
            FORMAT.write(self._record, fields)
        self._follow()

    def follow(self) -> None:
        """Show the running servers what has been added to the directory, or removed from it."""
        if self._roots():
            with self._shelf.lock():
                self._follow()

    def _release(self, root: Path, descriptor: int) -> None:
        os.close(descriptor)
        with suppress(OSError, Error):
            if root.exists():
                with self._shelf.lock():
                    private.sweep(root)

    def _take(self, entries: Collection[str]) -> Path:
        self._home.mkdir(parents=True, exist_ok=True)
        root = self._unused_root().absolute()
        atexit.register(self._release, root, private.hold(root))
        shelf = self._shelf_in(root)
        shelf.directory.mkdir()
        copies = {name: self._copy(name, shelf.directory) for name in entries}
        shelf.sync(self._links(copies) | copies)
        return shelf.directory

    def take(self, release: Sequence[Path], assemble: Callable[[], object]) -> Path:
        """Return a snapshot that lasts until this process, and any that it becomes, has ended.

        It calls `assemble` if the directory holds another release.
        """
        while True:
            with self._shelf.lock():
                recorded = self._recorded()
                if recorded.get("release") == list(map(str, release)):
                    return self._take(list(filter(self._shelf.owns, recorded["entries"])))
            assemble()
