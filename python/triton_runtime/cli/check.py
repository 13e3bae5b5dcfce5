"""`triton-runtime check`."""

import shutil
from dataclasses import replace
from pathlib import Path

import click

from triton_runtime.cli.context import CliCommand, show
from triton_runtime.cli.edge import find_installation
from triton_runtime.repository.target import OLDEST, Version, parse_version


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


@click.command(cls=CliCommand)
@click.argument("repo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", metavar="NAME", help="Check only this model and its steps.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--fix", is_flag=True, help="Repair what has one meaning, and keep the originals.")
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
    fix: bool,
    graph: Path | None,
    triton_version: Version | None,
) -> None:
    """Say what is wrong with a model repository.

    Exits 0 if stock Triton would load it and answer, and 1 if not. It needs no server and no GPU,
    and runs no model code.
    """
    from triton_runtime.host.target import find_target
    from triton_runtime.repository.check import report
    from triton_runtime.repository.check.fix import fix as repair
    from triton_runtime.repository.check.graph import draw

    dot, installation = _dot_for(graph), find_installation()
    target = find_target(installation)
    target = replace(target, version=triton_version or target.version)
    repository = report.check(repo, target, model)
    if fix and repair(repository, installation.data / "originals"):
        repository = report.check(repo, target, model)
    show(as_json, report.as_json(repository, target), "\n".join(report.as_text(repository)))
    if graph:
        draw(repository, graph, dot)
    raise SystemExit(0 if report.passes(repository) else 1)
