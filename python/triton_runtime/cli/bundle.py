"""`triton-runtime bundle`, with the commands that make a bundle or look at one."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.base.process import on_stop
from triton_runtime.cli import sites
from triton_runtime.cli.context import PATH, CommandGroup, environment_for, json_flag, say, show
from triton_runtime.cli.deployments import GROUPS, Described, assembled_models, find_gatherer, hush
from triton_runtime.cli.edge import find_installation, load, log
from triton_runtime.cli.options import given_options, hub_options, option_for, trial_timeout
from triton_runtime.cli.resolve import prepare_search

if TYPE_CHECKING:
    from triton_runtime.shipping.bundle.packing import Packing
    from triton_runtime.shipping.bundle.release import Release

MIN_PART_BYTES = 2**16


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


def _date(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    """In a form whose order as text is its order in time."""
    try:
        given = datetime.fromisoformat(text) if text else datetime.now(UTC)
        in_utc = given.astimezone(UTC) if given.tzinfo else given
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a date such as 2026-01-31T12:00Z.") from None
    return f"{in_utc.replace(tzinfo=None).isoformat(timespec='seconds')}Z"


@click.group(
    cls=CommandGroup, commands=[sites.install, sites.list_releases, sites.rollback, sites.prune]
)
def bundle() -> None:
    """Carry packages and models across an air gap."""


@bundle.command()
@click.argument("stem", type=PATH, default="release", metavar="[STEM]")
@click.option("--name", help="Messages call the key by this name.")
def keygen(stem: Path, name: str | None) -> None:
    """Write a key pair as STEM.secret and STEM.public, and print their paths."""
    from triton_runtime.shipping.nix import keys

    is_half = stem.suffix in (".secret", ".public")
    for path in keys.write_pair(stem.with_suffix("") if is_half else stem, name):
        say(path)


def _packing(
    texts: Sequence[str], roots: Sequence[Path], has_models: bool, state: Path
) -> "Packing":
    """Fetch what `run` would serve of these arguments, for a host that has these packages too."""
    from triton_runtime.deployment import Mode
    from triton_runtime.deployment.locations import file_among
    from triton_runtime.server.model_set import ModelSet
    from triton_runtime.shipping.bundle.packing import Packing, for_another_host

    file = file_among(texts)
    described = Described(file, () if file else texts, given_options(), is_for_run=False)
    # As for `run`, every model gets its requirements now, which a director would leave for later.
    deployment = replace(described.read(state), mode=Mode.RUN)
    if not texts and (roots or has_models):
        deployment = replace(deployment, sources=())
    environment = described.environment(deployment)
    gatherer = find_gatherer(
        environment, find_installation(), partial(assembled_models, environment)
    )
    judge = replace(gatherer.judge, target=for_another_host(gatherer.judge.target, roots))
    models = ModelSet(deployment, lambda: replace(gatherer, judge=judge), read_gpus=tuple)
    packing = Packing(find_installation(), sites.find_site().store, roots, models)
    # Both refusals come before any download, and a misspelt package before the lack of a server.
    models.check_sources()
    packing.find_server()
    models.fetch_all(load(settings.Running, environment).update)
    if deployment.sources and not models.offered():
        raise Error(
            f"{file or gatherer.store.repository} has no models. Name one, as in hf://ORG/REPO."
        )
    return packing


def _release(
    texts: Sequence[str], names: Sequence[str], is_as_given: bool, state: Path, date: str
) -> "Release":
    """Assemble the release, with the server and the backends it needs unless `is_as_given`."""
    from triton_runtime.deployment.export import bundled_files
    from triton_runtime.server.model_set.repository import showing_user_paths
    from triton_runtime.shipping.bundle import release
    from triton_runtime.shipping.nix.paths import as_package

    store, files = sites.find_site().store, {}
    roots = list(dict.fromkeys(filter(None, map(as_package, texts))))
    models = release.resolved(names, lambda name: prepare_search(environment_for(name)))
    if not is_as_given:
        others = [text for text in texts if not as_package(text)]
        packing = _packing(others, roots, bool(names), state)
        model_set = packing.models
        with showing_user_paths(model_set.repository):
            roots, models = packing.gather(models)
        if model_set.deployment.file:
            files = bundled_files(model_set.deployment, [*model_set.offered(), *names])
    return release.assemble(store, roots, models, date, files)


def _try(release: "Release", is_binding: bool, seconds: float) -> None:
    from triton_runtime.shipping.bundle.rehearsal import rehearse

    try:
        if is_binding or release.has("bin/tritonserver"):
            rehearse(release, os.environ, seconds)
    except Error as error:
        if is_binding:
            raise
        log.warning("%s\nSigning it regardless. With --trial, this would be an error.", error)


@bundle.command(reads=GROUPS)
@click.argument("file", type=PATH)
@click.argument("texts", nargs=-1, metavar="[DEPLOYMENT | [NAME=]SOURCE | PACKAGE]...")
@click.option(
    "--key",
    type=PATH,
    metavar="SECRET",
    required=True,
    help="Sign with this secret key, from `bundle keygen`.",
)
@click.option(
    "--installer", "installs", is_flag=True, help="Make the file a script that installs itself."
)
@click.option(
    "--model",
    "names",
    multiple=True,
    metavar="NAME",
    help="Add this model as the resolver would find it.",
)
@click.option("--since", type=PATH, metavar="OLD", help="Leave out what that bundle installed.")
@click.option(
    "--split", callback=_size, metavar="SIZE", help="Cut it into parts of this size, such as 4G."
)
@click.option(
    "--trial/--no-trial", default=None, help="Require that each model answers first, or skip that."
)
@trial_timeout("In the trial")
@click.option(
    "--date",
    metavar="DATE",
    callback=_date,
    help="Date it so, and the same inputs give the same bytes.",
)
@hub_options
@option_for(settings.Running, "update", "--update")
@json_flag
def create(
    file: Path,
    texts: tuple[str, ...],
    key: Path,
    installs: bool,
    names: tuple[str, ...],
    since: Path | None,
    split: int | None,
    trial: bool | None,
    timeout: float,
    date: str,
    as_json: bool,
) -> None:
    """Pack models with the server and the backends that they need, and sign that.

    A DEPLOYMENT file or a SOURCE is what `run` takes. A PACKAGE is a store path, or a link to one.
    It prints the files, and the SHA-256 of each on stderr.
    """
    from triton_runtime.host import private
    from triton_runtime.shipping.bundle import installer, parts
    from triton_runtime.shipping.bundle.create import Packer
    from triton_runtime.shipping.bundle.reading import Bundle
    from triton_runtime.shipping.nix import keys
    from triton_runtime.shipping.nix.paths import as_package

    on_stop()
    hush()
    secret, base = keys.read_secret(key), Bundle(since, None) if since else None
    parts.require_unused(file)
    script = installer.make("triton_runtime.cli.installer", secret, split) if installs else b""
    is_as_given = bool(texts) and all(map(as_package, texts)) and not installs
    with (
        private.holding(private.unused_path()) as state,
        private.scratch_in(find_installation().cache()) as scratch,
    ):
        release = _release(texts, names, is_as_given, state, date)
        if trial is not False:
            _try(release, trial or not is_as_given, timeout)
        digests = Packer(release, secret, scratch, base, script).write(file, split)
    if as_json:
        files = [{"path": path, "sha256": sha256} for path, sha256 in digests.items()]
        show(True, {"release": release.whole.info.path, "files": files}, "")
        return
    for path, sha256 in digests.items():
        say(f"{sha256}  {path.name}", err=True)
        say(path)


@bundle.command()
@click.argument("file", type=PATH)
@sites.trust_option
@json_flag
def verify(file: Path, trust: Path | None, as_json: bool) -> None:
    """Check a bundle's signature and every byte of it."""
    from triton_runtime.shipping.bundle.contents import summary
    from triton_runtime.shipping.bundle.reading import Bundle

    (opened := Bundle(file, sites.find_trusted(trust, sites.find_site()))).verify()
    update = f" It is an update to {base}." if (base := opened.manifest.base) else ""
    show(as_json, summary(opened), f"{file} is whole, and signed by {opened.signer}.{update}")


@bundle.command()
@click.argument("file", type=PATH)
@click.option("--trust", type=PATH, metavar="PUBLIC", help="Check the list's signature too.")
@json_flag
def inspect(file: Path, trust: Path | None, as_json: bool) -> None:
    """List a bundle's models, packages and sizes."""
    from triton_runtime.shipping.bundle import contents
    from triton_runtime.shipping.bundle.reading import Bundle
    from triton_runtime.shipping.nix import keys

    opened = Bundle(file, keys.read_public(trust) if trust else None)
    fields = contents.in_full(opened, is_verified=trust is not None)
    show(as_json, fields, contents.as_text(fields))


@bundle.command()
@click.argument("path", type=PATH)
@click.argument("file", type=PATH)
@click.option(
    "--tag", default="latest", show_default=True, callback=_tag, help="Give the image this tag."
)
@sites.trust_option
def image(path: Path, file: Path, tag: str, trust: Path | None) -> None:
    """Write a bundle, or a store path with all that it needs, as an OCI image. Print its digest."""
    from triton_runtime.host import private
    from triton_runtime.shipping.bundle import parts
    from triton_runtime.shipping.bundle.image import write_image
    from triton_runtime.shipping.bundle.reading import Bundle
    from triton_runtime.shipping.nix.direct import DirectStore
    from triton_runtime.shipping.nix.paths import require_package
    from triton_runtime.shipping.site.install import needed_from

    on_stop()
    site = sites.find_site()
    parts.require_unused(file)
    if path.is_dir() or not parts.is_present(path):
        say(write_image(site.store, require_package(path), file, tag))
        return
    (opened := Bundle(path, sites.find_trusted(trust, site))).verify()
    if opened.manifest.base:
        raise Error(f"{path} is only an update. Give a whole bundle, or an installed profile.")
    with private.scratch_in(find_installation().cache()) as root:
        with (store := DirectStore(root)).changing():
            store.add(list(map(opened.parcel, needed_from(opened, store))))
        say(write_image(store, Path(opened.manifest.release), file, tag))
