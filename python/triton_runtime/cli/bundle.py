"""`triton-runtime bundle`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import PATH, CommandGroup, environment_for, json_flag, say
from triton_runtime.cli.edge import find_installation
from triton_runtime.cli.resolve import prepare_search

if TYPE_CHECKING:
    from triton_runtime.shipping.bundle.nix import Nix
    from triton_runtime.shipping.bundle.seal import Seal

MIN_PART_BYTES = 2**16
trust_option = click.option(
    "--trust", type=PATH, metavar="PUBLIC", required=True, help="The one key to accept."
)


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    """4G is 4,000,000,000 bytes, which fits on FAT32, where 4GiB does not."""
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])(I)?)?B?", text.strip().upper())
    unit = (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " ") if found else 0
    if not found or float(found[1]) * unit < MIN_PART_BYTES:
        raise click.BadParameter(f"{text!r} is not a size from 64KiB up, such as 700M or 4G.")
    return int(float(found[1]) * unit)


def _tag(_context: click.Context, _option: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,127}", text, re.ASCII):
        raise click.BadParameter(f"{text!r} is not a tag. Use up to 128 of A-Z a-z 0-9 . _ and -.")
    return text


@contextmanager
def _nix() -> Iterator["Nix"]:
    from triton_runtime.shipping.bundle.nix import working_in

    on_stop()
    with working_in(find_installation().cache(), os.environ) as nix:
        yield nix


def _report(manifest: "Seal", as_json: bool, line: str | Path, **more: str) -> None:
    fields = {name: getattr(manifest, name) for name in ("release", "roots", "models", "base")}
    say(json.dumps(fields | more, indent=2) if as_json else line)


@click.group(cls=CommandGroup)
def bundle() -> None:
    """Carry packages and models across an air gap."""


@bundle.command()
@click.argument("file", type=PATH)
@click.argument("paths", type=PATH, nargs=-1, required=True, metavar="PATH...")
@click.option("--key", type=PATH, metavar="SECRET", required=True, help="From `nix key`.")
@click.option("--model", "names", multiple=True, metavar="NAME", help="Add a resolved model.")
@click.option("--since", type=PATH, metavar="OLD", help="Leave out what that bundle installed.")
@click.option("--split", callback=_size, metavar="SIZE", help="Cut it into parts, such as 4G.")
def create(
    file: Path,
    paths: tuple[Path, ...],
    key: Path,
    names: tuple[str, ...],
    since: Path | None,
    split: int | None,
) -> None:
    """Sign and pack store paths with all that they need, and print the files written."""
    from triton_runtime.shipping.bundle import create, keys, parts, release
    from triton_runtime.shipping.bundle.nix import store_path

    secret, roots = keys.read_secret(key), list(dict.fromkeys(map(store_path, paths)))
    parts.require_unused(file)
    with _nix() as nix:
        models = release.resolved(names, lambda name: prepare_search(environment_for(name)))
        for part in create.create(nix, file, roots, models, secret, since, split):
            say(part)


@bundle.command()
@click.argument("file", type=PATH)
@trust_option
@json_flag
def verify(file: Path, trust: Path, as_json: bool) -> None:
    """Check a bundle's signature and every byte of it."""
    from triton_runtime.shipping.bundle import install, keys

    key = keys.read_public(trust)
    with _nix() as nix:
        manifest = install.verify(nix, file, key)
    update = f" It is an update to {manifest.base}." if manifest.base else ""
    _report(manifest, as_json, f"{file} is whole, and signed by {key.name}.{update}")


@bundle.command()
@click.argument("file", type=PATH)
@trust_option
@click.option("--store", type=PATH, metavar="DIR", help="Use a Nix store under DIR.")
@click.option("--profile", type=PATH, help="In place of /nix/var/nix/profiles/triton.")
@json_flag
def install(
    file: Path, trust: Path, store: Path | None, profile: Path | None, as_json: bool
) -> None:
    """Verify a bundle, switch a Nix profile to it, and print the profile's path."""
    from triton_runtime.shipping.bundle import install, keys

    key, root = keys.read_public(trust), store and store.resolve()
    if "?" in str(root):
        raise click.BadParameter("Nix cannot use a path with a ? in it.", param_hint="--store")
    profile = (profile or (root or Path("/")) / install.PROFILE).absolute()
    with _nix() as nix:
        manifest = install.install(install.Host(nix, root, profile), file, key)
    _report(manifest, as_json, profile, profile=str(profile))


@bundle.command()
@click.argument("path", type=PATH)
@click.argument("file", type=PATH)
@click.option("--tag", default="latest", show_default=True, callback=_tag, help="Its tag.")
def image(path: Path, file: Path, tag: str) -> None:
    """Write a store path and all that it needs as an OCI image, and print its digest."""
    from triton_runtime.shipping.bundle import parts
    from triton_runtime.shipping.bundle.image import write_image
    from triton_runtime.shipping.bundle.nix import store_path

    root = store_path(path)
    parts.require_unused(file)
    with _nix() as nix:
        click.echo(write_image(root, nix.closure([root]), file, tag))
