"""The store of the host's Nix, which is called in the ways that work from 2.8 to 2.26."""

import base64
import json
import re
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import nearest_existing, require_space, sync_filesystem
from triton_runtime.base.process import Command
from triton_runtime.host import private
from triton_runtime.shipping.nix.paths import PathInfo, hash_part
from triton_runtime.shipping.nix.store import PackageStore, Parcel

# Where Nix's own installer puts it, which sudo leaves off PATH.
USUAL_PROGRAMS = "/nix/var/nix/profiles/default/bin"
# Nix 2.8 has no way to quote a path in a URL.
WORKING_DIRECTORY = "file:///proc/self/cwd"
OPTIONS = {
    "extra-experimental-features": "nix-command",
    "substituters": "",
    # Above 0, Nix collects garbage by itself when the disk runs low.
    "min-free": "0",
    # Or a power cut could leave a path that is valid and empty.
    "sync-before-registering": "true",
}


def find_nix(environment: Mapping[str, str]) -> Path | None:
    found = shutil.which("nix", path=f"{environment.get('PATH') or '/usr/bin'}:{USUAL_PROGRAMS}")
    return Path(found).absolute() if found else None


@dataclass(frozen=True)
class ManagedStore(PackageStore):
    nix: Path
    environment: Mapping[str, str]
    scratch: Callable[[], Path]
    """Where to lay out a cache. It is not /tmp, which is often memory."""

    def _run(self, program: str, *arguments: str | Path, directory: Path | None = None) -> str:
        flags = [word for name, value in OPTIONS.items() for word in ("--option", name, value)]
        command = Command([self.nix.with_name(program), *flags, *arguments], self.environment)
        result = command.ask("", directory)
        if result.returncode:
            said = re.sub(r"\x1b\[[\d;]*m", "", result.stderr).rpartition("error:")[2]
            advice = " Nix's daemon does not trust you, so run as root." * ("signature" in said)
            raise Error(f"{program} failed: {' '.join(said.split()).rstrip('.')}.{advice}")
        return result.stdout

    def missing(self, paths: Collection[str]) -> list[str]:
        return self._run("nix-store", "--check-validity", "--print-invalid", *paths).split()

    def closure(self, roots: Collection[str | Path]) -> dict[str, PathInfo]:
        if not roots:
            return {}
        listed = json.loads(self._run("nix", "path-info", "--json", "--recursive", *roots))
        by_path = listed if isinstance(listed, dict) else {found["path"]: found for found in listed}
        return {
            path: PathInfo(
                path,
                base64.b64decode(found["narHash"].removeprefix("sha256-")).hex(),
                found["narSize"],
                tuple(found["references"]),
            )
            for path, found in sorted(by_path.items())
        }

    def referrers(self, paths: Collection[str]) -> set[str]:
        return set(self._run("nix-store", "--query", "--referrers", *paths).split())

    def roots(self) -> set[str]:
        lines = self._run("nix-store", "--gc", "--print-roots").splitlines()
        return {line.rpartition(" -> ")[2] for line in lines}

    def require_room(self, packed: int, unpacked: int) -> None:
        advice = "Free some, or set XDG_CACHE_HOME to another disk, where the bundle is unpacked."
        require_space(self.scratch(), packed, advice)
        disks = {
            nearest_existing(place).stat().st_dev for place in (self.scratch(), self.directory)
        }
        if len(disks) == 1:
            require_space(self.directory, packed + unpacked, advice)
        require_space(self.directory, unpacked, "Free some.")

    def add(self, parcels: Sequence[Parcel]) -> None:
        with private.scratch_in(self.scratch()) as cache:
            (cache / "nar").mkdir()
            for parcel in parcels:
                entry = parcel.entry
                (cache / f"{hash_part(entry.info.path)}.narinfo").write_text(entry.text())
                with (cache / entry.url).open("wb") as file:
                    file.writelines(parcel.blocks())
            # The signed manifest covers every byte, so the host's own keys have no say.
            flags = ("--no-recursive", "--no-check-sigs", "--from", WORKING_DIRECTORY)
            paths = (parcel.entry.info.path for parcel in parcels)
            self._run("nix", "copy", *flags, "--to", "auto", *paths, directory=cache)
        sync_filesystem(self.directory)

    def keep(self, path: str, link: Path) -> None:
        self._run("nix-store", "--realise", path, "--add-root", link)

    def delete(self, paths: Collection[str]) -> None:
        self._run("nix-store", "--delete", *paths)
