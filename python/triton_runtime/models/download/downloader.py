"""Getting source files into the store: verified, resumed, and only if it lacks them."""

import errno
import hashlib
import itertools
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import require_space, size_text, sync_filesystem
from triton_runtime.base.waiting import retrying
from triton_runtime.models.download.draft import Advance, Draft
from triton_runtime.models.download.pieces import Pieces, Received, read_exactly
from triton_runtime.models.sources.listing import RangeIgnored, SourceFile
from triton_runtime.models.store.blobs import Blobs
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.manifest import Content
from triton_runtime.settings import Network

log = logging.getLogger(__name__)

FREE_SPACE = "Free some, run triton-runtime models gc, or set TRITON_MODEL_STATE_DIR elsewhere."
WORTH_MENTIONING_BYTES = 2**20


class _Corrupt(Error):
    """All of it came, and is not what the source says that it has."""


@contextmanager
def _showing_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount done. Only a terminal gets a bar."""
    level = logging.INFO if total >= WORTH_MENTIONING_BYTES else logging.DEBUG
    is_shown = logging.getLogger("triton_runtime").isEnabledFor(level)
    if not (is_shown and sys.stderr.isatty()):
        log.log(level, "%s: fetching %s", title, size_text(total))
        yield lambda _amount: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


class Downloader:
    def __init__(self, title: str, blobs: Blobs, drafts: Path, network: Network) -> None:
        """`drafts` keeps what an interrupted run had received."""
        self._title, self._blobs, self._drafts, self._network = title, blobs, drafts, network

    @classmethod
    @contextmanager
    def temporary(cls, title: str, network: Network) -> Iterator["Downloader"]:
        """Yield one whose files last only as long as the block."""
        with tempfile.TemporaryDirectory() as name:
            blobs = Blobs(Path(name), Digests(Path(name, "digests.json")))
            yield cls(title, blobs, Path(name, "drafts"), network)

    def _sha256(self, file: SourceFile) -> str | None:
        return self._blobs.digests.get(file.key) or file.sha256

    def content(self, file: SourceFile) -> Content:
        """Of a file that has been fetched."""
        return Content(file.size, str(self._sha256(file)))

    def path(self, file: SourceFile) -> Path:
        self.fetch([file])
        return self._blobs.path(self.content(file).sha256)

    def fetch(self, files: Iterable[SourceFile]) -> None:
        known = {file: self._sha256(file) for file in {file.key: file for file in files}.values()}
        drafts = {
            file: self._drafts / hashlib.sha256(os.fsencode(file.key)).hexdigest()
            for file, sha256 in known.items()
            if not (sha256 and self._blobs.has(sha256))
        }
        if not drafts:
            return
        self._drafts.mkdir(exist_ok=True)
        try:
            received = self._receive_all(drafts)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Error(f"{self._drafts}: {error.strerror}. {FREE_SPACE}") from error
            raise
        # Nothing is remembered as whole until it would survive a power cut.
        sync_filesystem(self._drafts)
        for file, sha256 in received.items():
            self._blobs.digests.set(file.key, sha256)
        self._blobs.digests.save()
        for file, sha256 in received.items():
            self._blobs.adopt(drafts[file], sha256)

    def discard_drafts(self) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)

    def _receive_all(self, drafts: dict[SourceFile, Path]) -> dict[SourceFile, str]:
        """A file that fails its checksum starts again from nothing."""
        received: dict[SourceFile, str] = {}

        def attempt() -> dict[SourceFile, str]:
            wanted = {file: draft for file, draft in drafts.items() if file not in received}
            for file, sha256 in self._receive(wanted):
                log.debug("%s: %s", file.name, sha256 or "wrong checksum")
                if sha256:
                    received[file] = sha256
                else:
                    drafts[file].unlink()
            advice = "does not match its checksum. Check the source's copy, and any proxy."
            if lines := [f"{file.name} {advice}" for file in drafts if file not in received]:
                raise _Corrupt("\n".join(lines))
            return received

        return retrying(attempt, self._network.attempts, self._network.retry_sleep, _Corrupt)

    def _receive(self, drafts: dict[SourceFile, Path]) -> Iterator[tuple[SourceFile, str | None]]:
        present = {entry.name: entry.stat().st_size for entry in os.scandir(self._drafts)}
        offsets = {file: min(present.get(drafts[file].name, 0), file.size) for file in drafts}
        needed = sum(file.size - offset for file, offset in offsets.items())
        require_space(self._blobs.directory, needed, FREE_SPACE)
        with (
            closing(Pieces(self._network)) as pieces,
            _showing_progress(self._title, needed) as advance,
        ):
            for file, group in itertools.groupby(pieces.of(offsets.items()), lambda item: item[0]):
                try:
                    sha256 = _append(file, (piece for _, piece in group), drafts[file], advance)
                except RangeIgnored:
                    pieces.drop(file)
                    log.debug("%s: the server sends only whole files", file.name)
                    stream = partial(self._stream, file, drafts[file], advance)
                    sha256 = retrying(stream, self._network.attempts, self._network.retry_sleep)
                yield file, sha256

    def _stream(self, file: SourceFile, path: Path, advance: Advance) -> str | None:
        with path.open("w+b") as opened:
            draft = Draft(opened, file.checksum(), advance)
            for block in read_exactly(file, 0, file.size, self._network):
                draft.append(block)
            return draft.verified_sha256(file)


def _append(
    file: SourceFile, pieces: Iterator[Future[Received]], path: Path, advance: Advance
) -> str | None:
    data, checksum = next(pieces).result()
    with path.open("a+b") as opened:
        draft = Draft(opened, checksum, advance)
        draft.append(data)
        for piece in pieces:
            draft.append(piece.result()[0])
        return draft.verified_sha256(file)
