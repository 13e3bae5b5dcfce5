"""`triton-infer`, `triton-chat` and `triton-test`."""

import json
import sys
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli.context import (
    CliCommand,
    CommandGroup,
    director_client,
    find_store,
    json_flag,
    show,
)
from triton_runtime.cli.control import status
from triton_runtime.cli.director_clients import status as director_status
from triton_runtime.cli.edge import load

if TYPE_CHECKING:
    from triton_runtime.client.http import Client

SECONDS = 600
POSITIVE = click.IntRange(1)

model_option = click.option(
    "--model", "-m", help="Ask this model. The default is TRITON_MODEL, or the only one."
)
input_option = click.option(
    "--input", "text", help="Send this input, as triton-infer would. The default is a made-up one."
)


def _client(protocol: str) -> "Client":
    from triton_runtime.client import to_server

    if load(settings.Director).url:
        return director_client(SECONDS)
    listening, access = load(settings.Listening), load(settings.Access)
    return to_server(protocol, listening, access, find_store().root, SECONDS)


def _named(model: str | None) -> str | None:
    return model or load(settings.ModelChoice).model


def _show(pieces: Iterable[str]) -> None:
    text = ""
    try:
        for piece in pieces:
            click.echo(piece, nl=False)
            text = piece or text
    finally:
        click.echo(nl=bool(text))


@click.command("infer", cls=CliCommand)
@model_option
@click.option(
    "--max-tokens",
    type=POSITIVE,
    default=256,
    show_default=True,
    help="Limit a language model's answer to this many tokens.",
)
@click.argument("text", metavar="INPUT")
def infer(model: str | None, max_tokens: int, text: str) -> None:
    """Send INPUT to a model, and print its text, or its tensors as JSON.

    INPUT is text for a model that takes text. For others it is a JSON array, an object with one for
    each input, or a KServe request. With - it is read from stdin.
    """
    from triton_runtime.tryout.talk import find_model

    target = find_model(_client("http"), _named(model))
    text = sys.stdin.read().removesuffix("\n") if text == "-" else text
    if target.generates:
        _show(target.generate(text, max_tokens))
    else:
        outputs = target.ask(target.request_for(text))
        click.echo(json.dumps({"outputs": list(outputs.values())}))


@click.command("chat", cls=CliCommand)
@model_option
@click.option("--system", help="Start with this system prompt.")
@click.option("--temperature", type=float, help="Sample with this temperature, from 0 to 2.")
@click.option("--max-tokens", type=POSITIVE, help="Limit each answer to this many tokens.")
def chat(
    model: str | None, system: str | None, temperature: float | None, max_tokens: int | None
) -> None:
    """Talk to a language model through the gateway.

    Ctrl-C stops an answer, /clear forgets the conversation, and /quit or Ctrl-D leaves.
    """
    from triton_runtime.tryout.chat import converse

    options = {"model": _named(model), "temperature": temperature, "max_tokens": max_tokens}
    converse(_client("openai"), options, system, _show)


@click.group("test", cls=CommandGroup, invoke_without_command=True)
@click.pass_context
def test(context: click.Context) -> None:
    """Try a running server. With no command, run health and then smoke."""
    if context.invoked_subcommand is None:
        for command in (health, smoke):
            with command.make_context(command.name, [], context) as own:
                command.invoke(own)


@test.command("health")
@json_flag
@click.pass_context
def health(context: click.Context, as_json: bool) -> None:
    """Show the server or director and its models. Exits 1 unless all of them can answer."""
    has_director = load(settings.Director).url
    context.invoke(director_status if has_director else status, as_json=as_json)


@test.command("smoke")
@click.option("--model", "-m", help="Ask this model. The default is TRITON_MODEL, or every one.")
@input_option
def smoke(model: str | None, text: str | None) -> None:
    """Send one request to each model. Exits 1 if one fails."""
    from triton_runtime.tryout import talk

    for line in talk.smoke(_client("http"), _named(model), text):
        click.echo(line)


@test.command("bench")
@model_option
@input_option
@click.option(
    "-n", "count", type=POSITIVE, default=100, show_default=True, help="Send this many requests."
)
@click.option(
    "--concurrent",
    type=click.IntRange(1, 1024),
    default=1,
    show_default=True,
    help="Keep this many in flight.",
)
@json_flag
def bench(model: str | None, text: str | None, count: int, concurrent: int, as_json: bool) -> None:
    """Measure a model's throughput and latency. Exits 1 if a request fails."""
    from triton_runtime.tryout.talk import find_model, measure

    target = find_model(_client("http"), _named(model))
    result = {"model": target.name, **measure(partial(target.try_once, text), count, concurrent)}
    lines = (f"{name}: {value}" for name, value in result.items() if value is not None)
    show(as_json, result, "\n".join(lines))
    sys.exit(bool(result["failed"]))
