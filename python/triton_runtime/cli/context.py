"""The class of our click commands, and what several of them look up."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.cli import edge
from triton_runtime.cli.edge import find_installation, load

if TYPE_CHECKING:
    from triton_runtime.client.http import Client
    from triton_runtime.models.add.accept import Judge
    from triton_runtime.models.store.models import ModelStore
    from triton_runtime.models.store.records import Choices

HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
ONE_MODELS = ("ID", "REVISION", "BACKEND", "SHA256", "TASK", "ENGINE", "PRECISION", "POOLING")
PATH = click.Path(path_type=Path)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class CliCommand(click.Command):
    """Exits with an error's code, as click exits 2 on bad usage."""

    def __init__(self, *arguments: Any, reads: Sequence[type[Any]] = (), **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.context_settings = {**HELP_FLAGS, **self.context_settings}
        self._reads = reads

    def report(self, lines: Sequence[str], exit_code: int) -> None:
        edge.report(lines, exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        with edge.running(self._reads, self.report, (click.ClickException,)):
            if not self.hidden:
                edge.warn_of_misspellings(os.environ)
            return super().invoke(ctx)


class StartingCommand(CliCommand):
    """Exits 1 on bad usage too, because its 2 means that a port is taken."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            refusal = click.ClickException(f"{error.format_message()} See {ctx.command_path} -h.")
            raise refusal from None


class CommandGroup(click.Group):
    command_class = CliCommand

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, context_settings=HELP_FLAGS, **options)


def say(text: object, err: bool = False) -> None:
    """A path comes out as it is on disk."""
    click.echo(os.fsencode(str(text)), err=err)


def show(as_json: bool, fields: object, text: str) -> None:
    shown = json.dumps(fields, indent=2, default=str) if as_json else text
    click.echo(shown.encode(errors="backslashreplace"))


def setup_command(assemble: Callable[[], Path]) -> CliCommand:
    name = f"setup-{assemble.__name__}"
    return CliCommand(name, callback=lambda: say(assemble()), help=assemble.__doc__)


def find_store(environment: Mapping[str, str] = os.environ) -> "ModelStore":
    from triton_runtime.models.store.selection import open_store

    choice = load(settings.ModelChoice, environment)
    publishing = load(settings.Publishing, environment)
    return open_store(choice, find_installation(environment), publishing)


def hub_names(environment: Mapping[str, str]) -> Callable[[], Mapping[str, str]]:
    """For the gateway: the name that each Hub id is served under."""

    def from_store() -> Mapping[str, str]:
        from triton_runtime.models.store.provenance import bundled_hub_names

        names: dict[str, str] = {}
        with suppress(Error, OSError):
            names |= bundled_hub_names(find_installation(environment).packages)
            names |= find_store(environment).hub_names()
        return names

    return from_store


def find_choices(environment: Mapping[str, str]) -> "Choices":
    from triton_runtime.models.store.records import Choices

    return Choices(**vars(load(settings.HubModels, environment)))


def environment_for(model: str) -> dict[str, str]:
    """With `model` chosen, and without the settings that describe another TRITON_MODEL."""
    chosen = load(settings.ModelChoice).model
    dropped = () if chosen in (None, model) else ONE_MODELS
    blank = {f"TRITON_MODEL_{name}": "" for name in dropped}
    return {**os.environ, **blank, "TRITON_MODEL": model}


def director_client(seconds: float = 60) -> "Client":
    from triton_runtime.client import to_director

    url = load(settings.Director).url
    return to_director(url, load(settings.Listening), load(settings.Access), seconds)


def find_judge(environment: Mapping[str, str] = os.environ) -> "Judge":
    from triton_runtime.host.target import remembering
    from triton_runtime.models.add.accept import Judge

    validation = load(settings.Validation, environment)
    return Judge(validation, remembering(find_installation()), environment)
