"""Making a model's requirements into files of the model, which the store keeps like weights."""

import logging
import re
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import copyfileobj

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, require_space
from triton_runtime.base.process import Command
from triton_runtime.base.text import BadFile
from triton_runtime.models.add import wheels
from triton_runtime.models.download.downloader import FREE_SPACE
from triton_runtime.models.store.blobs import Blobs
from triton_runtime.models.store.manifest import Manifest
from triton_runtime.models.store.origin import is_confined
from triton_runtime.repository.requirements import INSTALLED, LOCK, PACKAGES, REQUIREMENTS, Lock

log = logging.getLogger(__name__)

# A wheel keeps there what goes elsewhere. Of that, a model can use only more modules.
DATA = re.compile(r"[^/]+\.data/(?:(?:purelib|platlib)/(.+)|.*)")


def _unpack(wheel: Path, root: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        require_space(root, sum(member.file_size for member in archive.infolist()), FREE_SPACE)
        for member in archive.infolist():
            name = found[1] if (found := DATA.fullmatch(member.filename)) else member.filename
            if not name or member.is_dir():
                continue
            if not is_confined(name):
                raise Error(f"{wheel.name} has the path {name!r}, which leaves it. Don't use it.")
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, (root / name).open("wb") as unpacked:
                copyfileobj(packed, unpacked)


def _compile(root: Path) -> None:
    """Or else every start would. Wheels hold samples that don't compile, so failure is no fault."""
    options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", f"-s{root}"]
    command = [sys.executable, "-IB", "-Wignore", "-m", "compileall", *options, str(root)]
    Command(command, {}).ask("")


def _part(manifest: Manifest, are_packages: bool) -> Manifest:
    def is_kept(path: str) -> bool:
        return (path.partition("/")[0] in (PACKAGES, LOCK)) == are_packages

    files = {path: content for path, content in manifest.files.items() if is_kept(path)}
    return Manifest(frozenset(filter(is_kept, manifest.directories)), files)


@dataclass(frozen=True)
class Packager:
    blobs: Blobs
    scratch: Path
    """On the store's file system."""
    environment: Mapping[str, str]
    """For pip."""

    def _lock_in(self, manifest: Manifest | None, model: Path) -> Lock | None:
        """If it has one that is up to date."""
        if not (
            manifest and LOCK in manifest.files and self.blobs.has(manifest.files[LOCK].sha256)
        ):
            return None
        try:
            lock = Lock.read(self.blobs.path(manifest.files[LOCK].sha256))
        except BadFile as error:
            raise Error(f"{LOCK}: {error.cause} {error.fix}") from None
        return lock if lock.is_for(model) else None

    def _is_whole(self, packages: Manifest) -> bool:
        contents = packages.files.values()
        return INSTALLED in packages.directories and all(self.blobs.has(c.sha256) for c in contents)

    def _adopt(self, path: Path) -> str:
        self.blobs.adopt(path, sha256 := hash_file(path))
        return sha256

    def _install(self, model: Path, title: str, lock: Lock | None, work: Path) -> Manifest:
        log.info("%s: fetching its packages", title)
        lock = wheels.download(model, title, lock, work / "wheels", self.environment)
        (root := work / "made" / INSTALLED).mkdir(parents=True)
        for wheel in lock.wheels.values():
            _unpack(work / "wheels" / wheel["file"], root)
        _compile(root)
        (work / "made" / LOCK).write_bytes(lock.encode())
        return Manifest.of(work / "made", self._adopt, {})

    def with_packages(self, manifest: Manifest, place: str, earlier: Manifest | None) -> Manifest:
        """Its own lock decides, or else that of its `earlier` content, or else pip chooses.

        So the packages change only when the requirements do, and only then is the network needed.
        """
        own, title = _part(manifest, are_packages=False), f"{place}/{REQUIREMENTS}"
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            self.blobs.build(own, model := Path(name, "model"))
            try:
                given, before = self._lock_in(manifest, model), self._lock_in(earlier, model)
                if LOCK in manifest.files and not given:
                    log.warning("%s/%s is for other requirements or another Python.", place, LOCK)
                lock = given or before
                kept = [one for one, its in ((manifest, given), (earlier, before)) if its == lock]
                made = (_part(one, are_packages=True) for one in kept if one and lock)
                packages = next(filter(self._is_whole, made), None)
                packages = packages or self._install(model, title, lock, Path(name))
            finally:
                self.blobs.remove_tree(model)
        directories = own.directories | packages.directories
        return replace(own, directories=directories, files={**own.files, **packages.files})
