"""The `bundle` commands of the host that installs: `install`, `list`, `rollback` and `prune`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime.base.errors import Error
from triton_runtime.base.files import size_text
from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import PATH, CliCommand, json_flag, say, show
from triton_runtime.cli.edge import find_installation
from triton_runtime.cli.options import Function
from triton_runtime.host.prefix import Prefix

if TYPE_CHECKING:
    from triton_runtime.shipping.nix.keys import Key
    from triton_runtime.shipping.site.install import Site

trust_option = click.option(
    "--trust",
    type=PATH,
    metavar="PUBLIC",
    help="Accept only this key, in place of the recorded one.",
)
older_flag = click.option(
    "--allow-older", is_flag=True, help="Install it even if the current one is newer."
)


def site_options(command: Function) -> Function:
    store = click.option("--store", type=PATH, metavar="DIR", help="Use a Nix store under DIR.")
    profile = click.option(
        "--profile", type=PATH, help="Use this Nix profile, not this install's own."
    )
    return store(profile(command))


def site_at(root: Path, profile: Path) -> "Site":
    from triton_runtime.shipping.site.install import Site, store_under
    from triton_runtime.shipping.site.profile import ReleaseProfile

    return Site(store_under(root, os.environ, find_installation().cache), ReleaseProfile(profile))


def find_site(store: Path | None = None, profile: Path | None = None) -> "Site":
    """By default, the one that this command is from, or else the host's."""
    host = Prefix(Path("/"))
    prefix = Prefix(store.resolve()) if store else find_installation().bundle_prefix or host
    root = prefix.path if store or prefix.launcher.exists() else host.path
    return site_at(root, profile.absolute() if profile else prefix.profile)


def find_trusted(trust: Path | None, site: "Site") -> "Key":
    from triton_runtime.shipping.nix import keys

    if key := keys.read_public(trust) if trust else site.profile.trusted():
        return key
    raise Error(f"no key is recorded for {site.profile.link}. Give the public one with --trust.")


@click.command(cls=CliCommand)
@click.argument("file", type=PATH)
@trust_option
@older_flag
@site_options
@json_flag
def install(
    file: Path,
    trust: Path | None,
    allow_older: bool,
    store: Path | None,
    profile: Path | None,
    as_json: bool,
) -> None:
    """Verify a bundle, switch a Nix profile to it, and print the profile's path.

    The key is recorded, and later bundles are checked against it.
    """
    from triton_runtime.shipping.bundle.contents import summary
    from triton_runtime.shipping.bundle.reading import Bundle

    on_stop()
    key = find_trusted(trust, site := find_site(store, profile))
    site.install(bundle := Bundle(file, key), key, allow_older)
    link = site.profile.link
    say(json.dumps(summary(bundle) | {"profile": str(link)}, indent=2) if as_json else link)


def _running(site: "Site") -> set[str]:
    from triton_runtime.host import releases

    installed = site.profile.generations().values()
    held = {release for release in installed if releases.is_held(site.store.on_disk(release))}
    return held | releases.running()


@click.command("list", cls=CliCommand)
@site_options
@json_flag
def list_releases(store: Path | None, profile: Path | None, as_json: bool) -> None:
    """Show the installed releases, and the key that is trusted."""
    from triton_runtime.shipping.site import history

    fields = history.listing(site := find_site(store, profile), _running(site))
    show(as_json, fields, history.as_text(fields))


@click.command(cls=CliCommand)
@click.argument("generation", type=click.IntRange(1), required=False)
@site_options
@json_flag
def rollback(
    generation: int | None, store: Path | None, profile: Path | None, as_json: bool
) -> None:
    """Switch to the release before, or to a GENERATION from `list`, and print its store path."""
    from triton_runtime.shipping.site import history

    number = history.roll_back(site := find_site(store, profile), generation)
    release = site.profile.generations()[number]
    show(as_json, {"generation": number, "release": release}, release)


@click.command(cls=CliCommand)
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="Keep this many earlier releases for a rollback.",
)
@site_options
@json_flag
def prune(keep: int, store: Path | None, profile: Path | None, as_json: bool) -> None:
    """Remove old releases, but never the current one or one that is running."""
    from triton_runtime.shipping.site import history

    on_stop()
    gone = history.prune(site := find_site(store, profile), keep, _running(site))
    counts = f"generations {len(gone['generations'])}, store paths {len(gone['paths'])}"
    show(as_json, gone, f"Freed {size_text(gone['freed_bytes'])}: {counts}.")
