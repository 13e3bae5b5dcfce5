"""`triton-runtime manual`."""

import click

from triton_runtime.base import manual as pages
from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.cli.context import CliCommand, say


@click.command("manual", cls=CliCommand)
@click.argument("page", required=False)
def manual(page: str | None) -> None:
    """Print the path of a PAGE of the installed manual, or of the README that lists them."""
    known = sorted(file.stem for file in (pages.ROOT / "docs").glob("*.md"))
    if page is None:
        say(pages.ROOT.resolve() / "README.md")
    elif (name := page.removesuffix(".md")) in known:
        say(pages.page(name))
    else:
        fix = did_you_mean(name, known) or f" It has {', '.join(known)}."
        raise Error(f"the manual has no page {page!r}.{fix}")
