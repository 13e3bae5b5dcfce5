"""Nix's command line, called in the ways that work from 2.8 to 2.26."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_dev import CACHE, CHECKOUT
from triton_runtime.base.errors import Error
from triton_runtime.base.files import nearest_existing
from triton_runtime.base.process import Command
from triton_runtime.base.text import Json

DAEMON_SOCKET = "/nix/var/nix/daemon-socket/socket"

OPTIONS = {
    "extra-experimental-features": "nix-command flakes",
    # Debian 12 turns the sandbox off, and Debian 13 puts a host shell inside it.
    "sandbox": "true",
    "sandbox-fallback": "false",
    "sandbox-paths": "",
    "substituters": "",
    "builders": "",
    "max-jobs": "auto",
}


@dataclass(frozen=True)
class Store:
    """The default store, or one under `root`."""

    root: Path | None = None

    @property
    def is_direct(self) -> bool:
        """Whether we write the store ourselves, with no daemon."""
        return self.root is not None or os.access(nearest_existing(Path("/nix/var/nix")), os.W_OK)

    def builds_in_sandbox(self) -> bool:
        name = f"sandbox-probe-{os.urandom(4).hex()}"
        probe = [str(CHECKOUT / "nix/sandbox-probe.nix"), "--argstr", "name", name]
        with self.command("nix-build", *probe, "--no-out-link").running() as child:
            child.communicate()
        return child.returncode != 0

    def require_usable(self) -> None:
        if shutil.which("nix") is None:
            raise Error("nix is not on PATH. Install it; on Debian: sudo apt install nix-bin")
        if self.is_direct:
            return
        if not os.access(DAEMON_SOCKET, os.W_OK):
            raise Error(
                "this user can reach neither /nix nor Nix's daemon. Start the daemon (on Debian, "
                "install nix-setup-systemd and join nix-users), or use scripts/build --store DIR."
            )
        # A daemon ignores our options, without a word, unless it trusts the user.
        if not self.builds_in_sandbox():
            raise Error(
                "Nix's daemon builds with no sandbox. Set sandbox = true in /etc/nix/nix.conf and "
                "restart it, or use scripts/build --store DIR."
            )

    def command(self, program: str, *arguments: str | Path) -> Command:
        options = dict(OPTIONS)
        # Nix 2.8 downloads a registry even for a flake that doesn't use one.
        options["flake-registry"] = str(Path(__file__).with_name("empty-flake-registry.json"))
        if self.is_direct:
            options["build-users-group"] = ""  # Only an install with a daemon has build users.
        if self.root:
            options["store"] = str(self.root.resolve())
        flags = [word for name, value in options.items() for word in ("--option", name, value)]
        return Command([program, *flags, *arguments])

    def _run(self, program: str, *arguments: str | Path) -> str:
        return self.command(program, *arguments).output()

    def instantiate(self, attribute: str, file: Path | None = None, **arguments: str) -> str:
        """Return the derivation of an attribute of `file`, or else of a `FLAKE#ATTRIBUTE`.

        A file that is a function is called with `arguments`.
        """
        source = ["--file", str(file)] if file else []
        for name, value in arguments.items():
            source += ["--argstr", name, value]
        return self._run("nix", "eval", "--raw", *source, f"{attribute}.drvPath")

    def packages(self) -> dict[str, bool]:
        """Whether each comes from one of NVIDIA's images."""
        function = "builtins.mapAttrs (_: package: package.fromImage or false)"
        source = ("--file", CHECKOUT / "default.nix", "packages")
        return dict(json.loads(self._run("nix", "eval", "--json", *source, "--apply", function)))

    def derivations(self, derivation: str) -> Json:
        """The derivation and all that it depends on, by path."""
        # Quiet, because newer versions warn about this name and older ones know no other.
        quiet = ["--quiet"] * 3
        graph: Json = json.loads(
            self._run("nix", *quiet, "show-derivation", "--recursive", derivation)
        )
        return graph

    def missing(self, paths: Iterable[str]) -> set[str]:
        return set(self._run("nix-store", "--check-validity", "--print-invalid", *paths).split())

    def add_file(self, file: Path) -> None:
        self._run("nix-store", "--add-fixed", "sha256", file)

    def add_tree(self, archive: Path, name: str) -> None:
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch, archive.open("rb") as file:
            tree = Path(scratch, name)
            self.command("nix-store", "--restore", tree).output(stdin=file)
            self._run("nix-store", "--add-fixed", "--recursive", "sha256", tree)

    def dump(self, tree: Path, archive: Path) -> None:
        with archive.open("wb") as file:
            self.command("nix-store", "--dump", tree).output(stdout=file)

    def on_disk(self, path: str) -> Path:
        return (self.root or Path("/")) / path.lstrip("/")

    def realise(self, path: str, link: Path) -> str:
        """Build `path` if need be, keep it from garbage collection by `link`, and return it."""
        link.parent.mkdir(parents=True, exist_ok=True)
        self._run("nix-store", "--realise", path, "--add-root", link)
        return str(link.readlink())
