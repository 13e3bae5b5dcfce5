"""Downloading pinned files. A file gets its final name only after its hash has matched."""

import re
import shutil
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from triton_build.download import Advance, hub_request, request_for, save
from triton_dev import bootstrap, pins
from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, replacing


@contextmanager
def _verified(target: Path, sha256: str) -> Iterator[tuple[Path, Advance]]:
    """Yield a draft to fill and a function that moves the progress bar."""
    columns = TextColumn("{task.description:<40.40}", markup=False), BarColumn(20), DownloadColumn()
    with replacing(target) as draft:
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task(target.name, total=None)
            yield draft, lambda done, total: bar.update(task, completed=done, total=total)
            size = draft.stat().st_size
            bar.update(task, completed=size, total=size)
        if (found := hash_file(draft)) != sha256:
            raise Error(
                f"{target.name} arrived with SHA-256 {found}, but its pin says {sha256}. "
                "Check the pin and any mirror."
            )


def from_request(request: urllib.request.Request, sha256: str, target: Path) -> None:
    with _verified(target, sha256) as (draft, report):
        try:
            save(request, draft, report)
        except Error as error:
            raise Error(
                f"cannot download {target.name} from {request.host}: {error} Check the "
                "pin and the network; with none, use scripts/build --from DIR."
            ) from error


def from_url(url: str, sha256: str, target: Path) -> None:
    from_request(request_for(url), sha256, target)


def hub_file(pin: pins.Pin, target: Path) -> None:
    from_request(hub_request(pin), pin["sha256"], target)


def wheel(pin: pins.Pin, target: Path) -> None:
    """Pip does the finding, so that the user's index settings apply."""
    *_, abis, platforms = pin["file"].removesuffix(".whl").split("-")
    options = ["--no-deps", "--require-hashes", "--only-binary=:all:", "--progress-bar=raw"]
    options += ["--python-version=3.12", "--implementation=cp"]
    options += [f"--abi={abi}" for abi in abis.split(".")]
    options += [f"--platform={platform}" for platform in platforms.split(".")]
    python = bootstrap.activate()
    with (
        _verified(target, pin["sha256"]) as (draft, report),
        tempfile.TemporaryDirectory(dir=target.parent) as scratch,
    ):
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text(pins.requirement(pin))
        command = bootstrap.pip(python, "download", *options, "-r", requirements, "-d", scratch)
        reason = "pip gave no reason"
        with command.running() as child:
            for line in child.stdout or ():
                if progress := re.match(rb"Progress (\d+) of (\d+)", line):
                    report(int(progress[1]), int(progress[2]) or None)
                elif line.startswith(b"ERROR: "):
                    reason = line.decode().removeprefix("ERROR: ").split(". ")[0].strip()
            child.wait()
        downloaded = next(Path(scratch).glob("*.whl"), None)
        if downloaded is None:
            raise Error(
                f"cannot download {pin['file']}: {reason}. Check the pin and pip's index; "
                "with no network, use scripts/build --from DIR."
            )
        shutil.move(downloaded, draft)
