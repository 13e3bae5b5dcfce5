"""`triton-runtime models`."""

from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.files import size_text
from triton_runtime.cli.context import (
    CommandGroup,
    environment_for,
    find_choices,
    find_judge,
    find_store,
    json_flag,
    show,
)
from triton_runtime.cli.edge import load, log
from triton_runtime.cli.options import hub_options, with_options

if TYPE_CHECKING:
    from triton_runtime.models.store.models import ModelStore

repository_option = click.option(
    "--repository",
    metavar="REPOSITORY",
    help="The model's repository as `models list` shows it, or `run` for any that `run` fetched. "
    "The default is TRITON_MODEL_REPOSITORY if that has the model, and otherwise `run`.",
)


def _echo_model(store: "ModelStore", name: str, as_json: bool) -> None:
    from triton_runtime.models.store.inventory import own_models
    from triton_runtime.models.store.report import summary

    found = summary(store, own_models(store)[name])
    show(as_json, found, found["sha256"])


@click.group(cls=CommandGroup)
def models() -> None:
    """Fetch, list, verify, roll back and remove the models in the store."""


@models.command()
@click.argument("name")
@click.argument("source")
@hub_options
@json_flag
def add(name: str, source: str, as_json: bool) -> None:
    """Fetch a model, check it, publish it, and print its content hash.

    SOURCE is hf://ORG/REPO[@REV][/PATH], s3://BUCKET/PREFIX or a path. It may be a model in
    Triton's layout, a repository of them, a transformers model, an ONNX file, or an LLM.
    """
    from triton_runtime.models.add.install import Installer, Wanted
    from triton_runtime.models.store.origin import Origin

    environment = with_options(environment_for(name))
    store, judge = find_store(), find_judge(environment)
    request = Wanted(name, Origin.parse(source), is_add=True, choices=find_choices(environment))
    network = load(settings.Network)
    with store.working_on(name) as scratch:
        Installer(request, store, scratch, network).install(judge)
        _echo_model(store, name, as_json)


@models.command("list")
@json_flag
def list_models(as_json: bool) -> None:
    """Show every model in the store, with the repository that has it."""
    from triton_runtime.models.store.report import as_table, summaries

    store = find_store()
    found = summaries(store)
    if found or as_json:
        show(as_json, {"repository": store.repository, "models": found}, as_table(found))
    else:
        log.info("the model store %s has no models.", store.root)


@models.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--repair", is_flag=True, help="Fetch damaged files again, and restore their models.")
@json_flag
def verify(names: tuple[str, ...], repair: bool, as_json: bool) -> None:
    """Hash every file in the store again. Names each damaged one, and exits 1."""
    from triton_runtime.models.store import verify

    checked, damage = verify.verify(find_store(), names)
    fix = "Run triton-runtime models verify --repair."
    if damage and repair:
        from triton_runtime.models.add import repair as repairing

        for found in damage:
            log.warning("%s", found)
        judge = find_judge(environment_for(""))
        repairing.repair(find_store(), damage, judge, load(settings.Network))
        checked, damage = verify.verify(find_store(), names)
        fix = repairing.what_remains(damage)
    fields = {"ok": not damage, "models": checked, "damage": [one.fields() for one in damage]}
    show(as_json, fields, verify.verdict(checked, damage, fix))
    raise SystemExit(bool(damage))


@models.command()
@click.argument("name")
@repository_option
@json_flag
def rollback(name: str, repository: str | None, as_json: bool) -> None:
    """Publish a model's previous content, and hold it there."""
    from triton_runtime.models.store import history, inventory

    store = inventory.find_owner(find_store(), name, repository)
    history.roll_back(store, name)
    _echo_model(store, name, as_json)


@models.command()
@click.argument("name")
@repository_option
def release(name: str, repository: str | None) -> None:
    """End a rollback's hold, so that the next resolve updates the model."""
    from triton_runtime.models.store import history, inventory

    history.release(inventory.find_owner(find_store(), name, repository), name)


@models.command()
@click.argument("name")
@repository_option
def remove(name: str, repository: str | None) -> None:
    """Take a model out of its repository, and forget its history."""
    from triton_runtime.models.store import inventory

    inventory.remove(inventory.find_owner(find_store(), name, repository), name)


@models.command()
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    metavar="N",
    help="Keep this many earlier generations of each model, for rollbacks.",
)
@click.option("--run", "of_run", is_flag=True, help="Also forget the models that `run` fetched.")
@click.option("--dry-run", is_flag=True, help="Only say how much it would free.")
@json_flag
def gc(keep: int, of_run: bool, dry_run: bool, as_json: bool) -> None:
    """Free the files that no repository or running server needs."""
    from triton_runtime.models.store.collect import collect
    from triton_runtime.models.store.inventory import forget_fetched

    if of_run and dry_run:
        raise click.UsageError("--run has no dry run. Give only one of them.")
    store = find_store()
    if of_run:
        forget_fetched(store)
    size = collect(store, keep, dry_run)
    text = f"{'Would free' if dry_run else 'Freed'} {size_text(size)}."
    show(as_json, {"freed_bytes": size, "dry_run": dry_run}, text)
