"""Write the list of commands in docs/commands.md from their own help. It needs click."""

import inspect
import re
from collections.abc import Iterator

import click

from triton_dev import CHECKOUT
from triton_runtime.cli.group import main

FILE = CHECKOUT / "docs/commands.md"
MARK = "<!-- The rest is written by scripts/reference from python/triton_runtime/cli/. -->\n"
# The page that explains each command.
PAGES = {
    "bundle": "air-gap",
    "check": "check",
    "director": "director",
    "doctor": "gpus",
    "exec": "servers",
    "init": "projects",
    "models": "store",
    "pin model": "packages",
    "pin requirements": "python-models",
    "pin server": "servers",
    "preflight": "preflight",
    "resolve-model": "fetching",
    "run": "run",
    "serve": "serving",
    "service": "systemd",
    "setup-backends": "assembly",
    "setup-models": "assembly",
    "status": "serving",
}


def _paragraphs(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        as_it_is = paragraph.startswith("\b")
        yield f"```text{paragraph[1:]}\n```" if as_it_is else " ".join(paragraph.split())


def _options(context: click.Context) -> Iterator[str]:
    for option in context.command.params:
        if record := isinstance(option, click.Option) and option.get_help_record(context):
            flags, meaning = (text.replace("|", r"\|") for text in record)
            meaning = re.sub(r"  \[(.*?)\]", r" (\1)", meaning)
            yield f"| `{flags}` | {meaning} |"


def _sections(context: click.Context) -> Iterator[str]:
    command, name = context.command, context.command_path.partition(" ")[2]
    yield f"{'#' * (name.count(' ') + 3)} {name}"
    if not isinstance(command, click.Group):
        yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
    yield from _paragraphs(command)
    if name in PAGES:
        title = (CHECKOUT / f"docs/{PAGES[name]}.md").read_text().partition("\n")[0][2:]
        yield f"[{title}]({PAGES[name]}.md) says more."
    if rows := list(_options(context)):
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])
    yield from _below(context)


def _below(context: click.Context) -> Iterator[str]:
    for name, command in sorted(getattr(context.command, "commands", {}).items()):
        if not command.hidden:
            yield from _sections(click.Context(command, context, name))


def page() -> str:
    listed = "\n\n".join(_below(click.Context(main, info_name="triton-runtime")))
    return f"{FILE.read_text().partition(MARK)[0]}{MARK}\n{listed}\n"


if __name__ == "__main__":
    FILE.write_text(page())
