"""`triton-runtime check`."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from triton_runtime.base.errors import Error
from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import CliCommand, environment_for, show
from triton_runtime.cli.deployments import (
    Assembly,
    Described,
    assembled_models,
    find_gatherer,
    hush,
)
from triton_runtime.cli.edge import find_installation, log
from triton_runtime.cli.options import trial_timeout
from triton_runtime.host.installation import Installation
from triton_runtime.repository.target import OLDEST, Version, parse_version

if TYPE_CHECKING:
    from triton_runtime.models.store.shelf import Shelved
    from triton_runtime.repository.check.trial import Trial
    from triton_runtime.repository.reader import Repository


def _version(_context: click.Context, _option: click.Parameter, text: str | None) -> Version | None:
    version = None if text is None else parse_version(text)
    if text is not None and (version is None or version < OLDEST):
        raise click.BadParameter("use the server's version, 2.51 or later, not its image's tag.")
    return version


def _dot_for(graph: Path | None) -> str | None:
    """The program that the picture needs. Its absence is bad usage, and no verdict."""
    if graph is None or graph.suffix.lower() == ".dot":
        return None
    if graph.suffix.lower() != ".svg":
        raise click.UsageError("--graph takes a file that ends in .svg or .dot.")
    if (dot := shutil.which("dot")) is None:
        raise click.UsageError("an SVG needs Graphviz: apt install graphviz, or use a .dot file.")
    return dot


def _with_requirements(repository: "Repository") -> "dict[str, Shelved]":
    """The copies that `run` would serve. If pip fails, a model is tried as it is."""
    from triton_runtime.repository.rules.requirements import are_unmet

    copies = {}
    for model in (one for one in repository.models.values() if are_unmet(one) and not one.errors):
        try:
            environment = environment_for("")
            gatherer = find_gatherer(
                environment, find_installation(), partial(assembled_models, environment)
            )
            copies[model.name] = gatherer.with_requirements(model, model.name).content
        except Error as error:
            log.warning("%s is tried without its requirements: %s", model.name, error)
    return copies


def _load(
    repository: "Repository",
    installation: Installation,
    environment: Mapping[str, str],
    seconds: float,
    tell: Callable[[Iterable[str]], None],
) -> list["Trial"]:
    from triton_runtime.tryout.loading import load_each

    on_stop()
    if log.level == logging.INFO:
        log.setLevel(logging.WARNING)  # Scratch assembly is of no interest.
    trials = []
    copies = _with_requirements(repository)
    with closing(load_each(repository, installation, environment, seconds, instead=copies)) as each:
        for trial in each:
            tell(trial.lines())
            trials.append(trial)
    return trials


class _Subject(NamedTuple):
    """The repository to check."""

    path: Path
    environment: Mapping[str, str]
    shown: Callable[[str], str] = str
    """Gives a text with the user's own paths in it."""
    unfetched: Sequence[str] = ()
    is_deployment: bool = False


def _of_file(file: Path, may_fetch: bool, held: ExitStack) -> _Subject:
    """Check a deployment file, and lay its models out as `run` would, in a private directory."""
    from triton_runtime.deployment.locations import file_at
    from triton_runtime.host import private
    from triton_runtime.server.model_set import ModelSet
    from triton_runtime.server.model_set.first_publication import publish_links

    hush()
    described, state = Described(file_at(file), is_for_run=False), private.unused_path()
    deployment = described.read(state)
    held.enter_context(private.holding(state))
    assembly = Assembly(deployment, described.environment(deployment))
    models = ModelSet(
        deployment, lambda: replace(assembly.gatherer(), may_fetch=may_fetch), assembly.read_gpus()
    )
    unfetched = models.fetch_all()
    publish_links(models)
    labels = [source.label for source in unfetched]
    repository, shown = deployment.served_repository, models.repository.shown
    return _Subject(repository, assembly.environment, shown, labels, is_deployment=True)


def _with_user_paths(value: object, shown: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {key: _with_user_paths(item, shown) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_user_paths(item, shown) for item in value]
    return shown(value) if isinstance(value, str) else value


@click.command(cls=CliCommand)
@click.argument("repo", type=click.Path(exists=True, path_type=Path), metavar="REPO | FILE")
@click.option("--model", metavar="NAME", help="Check only this model and its steps.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--load", is_flag=True, help="Also load each model in a private Triton, and ask it.")
@trial_timeout("With --load")
@click.option(
    "--model-config-name", metavar="NAME", help="Read configs/NAME.pbtxt, as Triton would."
)
@click.option(
    "--fix", is_flag=True, help="Repair the faults that have only one fix, and keep the originals."
)
@click.option(
    "--graph",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the ensembles in this .svg or .dot file.",
)
@click.option(
    "--triton-version",
    metavar="VERSION",
    callback=_version,
    help="Check for this server, such as 2.66, rather than the installed one.",
)
def check(
    repo: Path,
    model: str | None,
    as_json: bool,
    load: bool,
    timeout: float,
    model_config_name: str | None,
    fix: bool,
    graph: Path | None,
    triton_version: Version | None,
) -> None:
    """Say what is wrong with a model repository, or with a deployment file and its models.

    Exits 0 if Triton would load it and answer, and 1 if not. Without --load it needs no server and
    no GPU, fetches no model, and runs no model code.
    """
    from triton_runtime.deployment.locations import FILE_NAME, names_file
    from triton_runtime.host.target import find_target
    from triton_runtime.repository.check import report
    from triton_runtime.repository.check.fix import fix as repair
    from triton_runtime.repository.check.graph import draw
    from triton_runtime.repository.project import MODELS, is_project

    dot, installation = _dot_for(graph), find_installation()
    if load and triton_version:
        raise click.UsageError("--load runs the installed server. Leave out --triton-version.")
    if repo.is_dir() and not (repo / FILE_NAME).is_file():
        subject = _Subject(
            repo / MODELS if is_project(repo) and (repo / MODELS).is_dir() else repo, os.environ
        )
    elif not names_file(str(repo)):
        raise click.UsageError(
            f"{repo} is a file. Give a repository, or a deployment's .toml file."
        )
    elif fix:
        raise click.UsageError("--fix repairs a repository, and not a deployment file. Give that.")
    else:
        subject = _of_file(repo, load, click.get_current_context().with_resource(ExitStack()))
    target = find_target(installation)
    target = replace(
        target,
        version=triton_version or target.version,
        must_serve=triton_version is None,  # Another server has backends of its own.
        config_name=model_config_name,
        installs_requirements=subject.is_deployment,
    )
    repository = report.check(subject.path, target, model, may_be_empty=bool(subject.unfetched))
    if fix and repair(repository, installation.data / "originals"):
        repository = report.check(subject.path, target, model)

    def tell(lines: Iterable[str]) -> None:
        for line in () if as_json else lines:
            show(False, None, subject.shown(line))

    tell(report.finding_lines(repository))
    tell(
        f"{label} is not checked, as it has yet to be fetched or prepared. --load does that."
        for label in subject.unfetched
    )
    trials = _load(repository, installation, subject.environment, timeout, tell) if load else None
    summary = "\n".join(report.summary_lines(repository, trials))
    fields = report.as_json(repository, target, trials) | {"unfetched": subject.unfetched}
    show(as_json, _with_user_paths(fields, subject.shown), summary)
    if graph:
        draw(repository, graph, dot)
    raise SystemExit(0 if report.passes(repository, trials or ()) else 1)
