"""Checking a bundle, and making its release the current one."""

import logging
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import nearest_existing, require_space
from triton_runtime.shipping.bundle import nar, seal
from triton_runtime.shipping.bundle.archive import Reader
from triton_runtime.shipping.bundle.keys import Key
from triton_runtime.shipping.bundle.nix import CACHE, Nix, NixError, cache_url

log = logging.getLogger(__name__)

PROFILE = "nix/var/nix/profiles/triton"


def _check(reader: Reader, manifest: seal.Seal, kept: set[str], scratch: Path) -> None:
    """Read every byte, and unpack the `kept` members."""
    for member in manifest.files:
        if member.name in kept:
            (scratch / member.name).parent.mkdir(parents=True, exist_ok=True)
            with (scratch / member.name).open("wb") as file:
                reader.check(member, file.write)
        else:
            reader.check(member)
    reader.finish()


def verify(nix: Nix, file: Path, key: Key) -> seal.Seal:
    manifest = seal.read(nix, reader := Reader(file), key)
    _check(reader, manifest, set(), nix.scratch)
    return manifest


@dataclass(frozen=True)
class Host:
    nix: Nix
    root: Path | None
    """What holds nix/store, unless that is the default store."""
    profile: Path

    @property
    def store(self) -> Path:
        return (self.root or Path("/")) / "nix/store"

    def run(self, program: str, *arguments: str | Path) -> str:
        options = {"store": str(self.root)} if self.root else {}
        return self.nix.run(program, *arguments, **options)

    def missing(self, paths: list[str]) -> list[str]:
        if self.root and not self.store.exists():  # Asking would create it.
            return paths
        return self.run("nix-store", "--check-validity", "--print-invalid", *paths).split()

    def require_space(self, unpacked: int, installed: int) -> None:
        scratch = self.nix.scratch.parent
        advice = "Free some, or set XDG_CACHE_HOME to another disk, where the bundle is unpacked."
        require_space(scratch, unpacked, advice)
        if nearest_existing(self.store).stat().st_dev == scratch.stat().st_dev:
            require_space(self.store, unpacked + installed, advice)
        else:
            require_space(self.store, installed, "Free some.")

    def switch(self, release: str) -> None:
        self.profile.parent.mkdir(parents=True, exist_ok=True)
        if is_upgrade := self.profile.is_symlink():
            current = str((self.profile.parent / self.profile.readlink()).readlink())
            if current == release:
                return
            # After a rollback, this makes it the newest again, and so the next one's target.
            self.run("nix-env", "--profile", self.profile, "--set", current)
        self.run("nix-env", "--profile", self.profile, "--set", release)
        if is_upgrade:
            where = ["--store", str(self.root)] * bool(self.root) + ["--profile", str(self.profile)]
            advice = f"To go back: nix-env {shlex.join(where)} --rollback"
            log.info("Restart the server to use it. %s", advice)


def _require_profile(profile: Path) -> None:
    is_profile = profile.is_symlink() and profile.readlink().name.endswith("-link")
    if os.path.lexists(profile) and not is_profile:
        raise Error(f"{profile} exists and is not a Nix profile. Choose another with --profile.")
    if not os.access(nearest_existing(profile.parent), os.W_OK):
        raise Error(f"this user cannot write {profile}. Run as root, or give --profile or --store.")


def install(host: Host, file: Path, key: Key) -> seal.Seal:
    """Nothing changes until the whole bundle has passed."""
    _require_profile(host.profile)
    manifest = seal.read(host.nix, reader := Reader(file), key)
    missing = host.missing(list(manifest.closure))
    if absent := [path for path in missing if path not in manifest.carried]:
        raise Error(
            f"{file} is an update to {manifest.base}, and {host.store} lacks {len(absent)} of that "
            f"bundle's paths, such as {Path(absent[0]).name}. Install that one first."
        )
    kept = {f"{CACHE}/{nar.info_name(path)}" for path in missing}
    kept |= {manifest.carried[path] for path in missing}
    unpacked = sum(member.size for member in manifest.files if member.name in kept)
    host.require_space(unpacked, sum(manifest.closure[path] for path in missing))
    _check(reader, manifest, kept, host.nix.scratch)
    if missing:
        log.info("adding %d store paths", len(missing))
        # The signed manifest covers every byte, so the host's own keys have no say.
        flags = ("--no-recursive", "--no-check-sigs", "--from", cache_url(CACHE))
        try:
            host.nix.run("nix", "copy", *flags, "--to", host.root or "auto", *missing)
        except NixError as error:
            is_refused = "signature" in str(error)
            advice = "Nix's daemon does not trust you, so run as root" if is_refused else "Fix that"
            raise Error(f"{error}\n{host.profile} is unchanged. {advice}, and try again.") from None
    host.switch(manifest.release)
    return manifest
