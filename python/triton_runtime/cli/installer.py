"""What `sh FILE` runs, on the small Python that the file carries.

That Python has only the modules which importing this one loads, so all imports are at the top.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from triton_runtime.base.errors import Error
from triton_runtime.base.files import nearest_existing
from triton_runtime.base.process import Command, on_stop
from triton_runtime.cli.context import PATH, CliCommand, say
from triton_runtime.cli.edge import log
from triton_runtime.cli.sites import older_flag, site_at
from triton_runtime.host import namespaces
from triton_runtime.host.prefix import Prefix
from triton_runtime.shipping.bundle.reading import Bundle
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.paths import STORE
from triton_runtime.shipping.site import enter, install  # noqa: F401 `site_at` imports it late.
from triton_runtime.shipping.site.commands import Commands

PYTHON = Path(sys.prefix)
HOST = Prefix(Path("/"))


def _needs_own_store(prefix: Prefix) -> bool:
    can_write = os.access(nearest_existing(HOST.profile.parent), os.W_OK)
    if prefix == HOST and not can_write:
        raise Error(f"this user cannot write {STORE}. Give --prefix DIR, or run as root.")
    is_roots = can_write and os.geteuid() == 0 and not prefix.launcher.exists()
    return prefix != HOST and not is_roots


def _commands_in(prefix: Prefix, has_own_store: bool) -> Commands:
    place = nearest_existing(prefix.path)
    if not (place.is_dir() and os.access(place, os.W_OK | os.X_OK)):
        raise Error(f"{place} is not a directory that this user can write. Give another --prefix.")
    if has_own_store and os.statvfs(place).f_flag & os.ST_NOEXEC:
        raise Error(
            f"{place} is mounted with noexec, so nothing can run there. Give another --prefix."
        )
    if cause := has_own_store and namespaces.refusal():
        raise Error(enter.FORBIDDEN.format(cause))
    commands = Commands(prefix, PYTHON if has_own_store else None)
    commands.require_free(["triton-runtime"])
    return commands


@click.command(cls=CliCommand)
@click.option("--prefix", type=PATH, metavar="DIR", help="Put the commands in DIR/bin.")
@older_flag
@click.pass_obj
def installer(carried: tuple[Path, Key], prefix: Path | None, allow_older: bool) -> None:
    """Install this release, and print the path of its triton-runtime.

    For root, the packages go in /nix. For anyone else they go under --prefix.
    """
    on_stop()
    (file, key), place = carried, Prefix(prefix.expanduser().resolve()) if prefix else HOST
    has_own_store = _needs_own_store(place)
    site = site_at(place.path if has_own_store else HOST.path, place.profile)
    command = (place.profile / "bin" if place == HOST else place.commands) / "triton-runtime"
    if site.profile.current and site.profile.trusted():
        log.info("a release is installed, so its own code checks this file against its key.")
        shutil.rmtree(PYTHON)
        flags = ["--allow-older"] * allow_older
        Command([command, "bundle", "install", *flags, "--", file]).replace_this_process()
    commands = None if place == HOST else _commands_in(place, has_own_store)
    site.install(Bundle(file, key), key, allow_older, commands)
    log.info("Installed, trusting %s. To serve: %s run", key.name, shlex.quote(str(command)))
    say(command)


def main() -> None:
    file, key, *arguments = sys.argv[1:]
    try:
        installer(arguments, f"sh {file}", obj=(Path(file).absolute(), Key.parse(key)))
    finally:
        shutil.rmtree(PYTHON, ignore_errors=True)
