"""Options that stand for variables, so that each is declared, parsed and explained once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from triton_runtime import settings
from triton_runtime.base.manual import page
from triton_runtime.settings.declare import Declaration
from triton_runtime.settings.kinds import BOOLEAN

Function = TypeVar("Function", bound=Callable[..., Any])

_GIVEN = "triton_runtime.variables"


def _explained(declared: Declaration) -> str:
    default = "" if declared.default in (None, "false") else f"; default {declared.default}"
    return f"{declared.help.replace('`', '')}.  [{declared.variable}{default}]"


def option_for(
    group: type[Any], field: str, flag: str, metavar: str | None = None, help: str | None = None
) -> Callable[[Function], Function]:
    declared = settings.declarations(group)[field]
    # Between two sources, such an option looks as if it were for only one of them.
    is_for_models = group is settings.HubModels

    def parse(value: object) -> object:
        try:
            return declared.kind.parse(str(value))
        except (ValueError, KeyError):
            raise click.BadParameter(f"{value!r}. Use {declared.kind.allowed}.") from None

    def remember(context: click.Context, _option: click.Parameter, given: Any) -> None:
        values = [value for value in (given if is_for_models else [given]) if value is not None]
        parsed = list(map(parse, values))
        if any(value != parsed[0] for value in parsed):
            raise click.BadParameter(
                f"it is given as {' and as '.join(values)}, but it applies to every source. To "
                "give models different options, write a deployment file. "
                "See triton-runtime manual deployment."
            )
        if values:
            context.meta.setdefault(_GIVEN, {})[declared.variable] = str(values[-1])

    return click.option(
        f"{flag}/--no-{flag[2:]}" if declared.kind is BOOLEAN else flag,
        default=None,
        multiple=is_for_models,
        metavar=metavar,
        callback=remember,
        expose_value=False,
        help=_explained(replace(declared, help=help or declared.help)),
    )


def hub_options(command: Function) -> Function:
    command = option_for(settings.HubModels, "pooling", "--pooling", "cls|mean|...")(command)
    command = option_for(settings.HubModels, "precision", "--precision", "fp32|int8|bf16|fp16")(
        command
    )
    command = option_for(settings.HubModels, "engine", "--engine", "onnx|torch")(command)
    return option_for(settings.HubModels, "task", "--task", "TASK")(command)


def given_options() -> dict[str, str]:
    """Return the running command's options, by the variables that they stand for."""
    return dict(click.get_current_context().meta.get(_GIVEN, {}))


def child_options(command: Function) -> Function:
    """Add the hidden options with which `Described.as_arguments` passes a deployment on."""

    def remember(context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> None:
        context.meta.setdefault(_GIVEN, {}).update(pair.split("=", 1) for pair in given)

    command = click.option(
        "--set", multiple=True, hidden=True, callback=remember, expose_value=False
    )(command)
    return click.option("--state", type=click.Path(path_type=Path), hidden=True)(command)


def with_options(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables, with the running command's options in place of theirs."""
    return {**environment, **given_options()}


def settings_help(*chosen: tuple[type[Any], str]) -> str:
    """For a command's epilog: some variables, each with its help."""
    lines = ["\b", f"The main settings, of those in {page('settings')}:"]
    for group, fields in chosen:
        for declared in map(settings.declarations(group).__getitem__, fields.split()):
            default = "" if declared.default is None else f" [{declared.default}]"
            brief = declared.help.replace("`", "").partition(". ")[0]
            lines += [f"  {declared.variable}{default}", f"      {brief}."]
    return "\n".join(lines)


def trial_timeout(when: str) -> Callable[[Function], Function]:
    return click.option(
        "--timeout",
        type=click.FloatRange(0, 10**6, min_open=True),
        default=120,
        show_default=True,
        metavar="SECONDS",
        help=f"{when}, allow each load and each answer this long.",
    )
