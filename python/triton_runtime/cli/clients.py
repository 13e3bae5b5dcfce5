"""`triton-infer`, `triton-chat` and `triton-test`."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error, Problems
from triton_runtime.cli.context import HELP_FLAGS, Command, director_client, find_store, json_flag
from triton_runtime.cli.director import status as director_status
from triton_runtime.cli.edge import log
from triton_runtime.cli.status import status

if TYPE_CHECKING:
    from triton_runtime.client import Client
    from triton_runtime.client.models import ModelClient

SECONDS = 600
POSITIVE = click.IntRange(1)

model_option = click.option("--model", "-m", help="Without it, TRITON_MODEL or the only model.")
input_option = click.option(
    "--input", "text", help="As for triton-infer. Without it, a made-up one."
)


def _client(protocol: str) -> "Client":
    from triton_runtime.client import Client
    from triton_runtime.host import admin_key
    from triton_runtime.host.ports import endpoint_of

    if settings.load(settings.Director, os.environ).url:
        return director_client(SECONDS)
    listening = settings.load(settings.Listening, os.environ)
    if protocol == "openai":
        keys = {"Authorization": f"Bearer {listening.openai_key}"} if listening.openai_key else {}
    else:
        keys = admin_key.headers(settings.load(settings.Access, os.environ), find_store().root)
    endpoint = endpoint_of(listening, protocol)
    return Client(
        endpoint.host, endpoint.port, SECONDS, {"Content-Type": "application/json", **keys}
    )


def _named(model: str | None) -> str | None:
    return model or settings.load(settings.ModelChoice, os.environ).model


def _target(model: str | None) -> "ModelClient":
    from triton_runtime.client.models import ModelClient
    from triton_runtime.tryout.talk import loaded_models, only

    client = _client("http")
    return ModelClient.find(client, _named(model) or only(loaded_models(client)))


def _show(pieces: Iterable[str]) -> None:
    text = ""
    try:
        for piece in pieces:
            click.echo(piece, nl=False)
            text = piece or text
    finally:
        click.echo(nl=bool(text))


@click.command("infer", cls=Command)
@model_option
@click.option("--max-tokens", type=POSITIVE, default=256, show_default=True, help="For an LLM.")
@click.argument("text", metavar="INPUT")
def infer(model: str | None, max_tokens: int, text: str) -> None:
    """Send INPUT to a model, and print its text, or its tensors as JSON.

    INPUT is text for a model that takes text. For others it is a JSON array, an object with one for
    each input, or a KServe request. With - it is read from stdin.
    """
    target, text = _target(model), sys.stdin.read().removesuffix("\n") if text == "-" else text
    if target.generates:
        _show(target.generate(text, max_tokens))
    else:
        outputs = target.client.infer(target.name, target.request_for(text))
        click.echo(json.dumps({"outputs": list(outputs.values())}))


@click.command("chat", cls=Command)
@model_option
@click.option("--system", help="The system prompt.")
@click.option("--temperature", type=float, help="From 0 to 2.")
@click.option("--max-tokens", type=POSITIVE, help="The most in one answer.")
def chat(
    model: str | None, system: str | None, temperature: float | None, max_tokens: int | None
) -> None:
    """Talk to an LLM through the OpenAI gateway.

    Ctrl-C stops an answer, /clear forgets the conversation, and /quit or Ctrl-D leaves.
    """
    from triton_runtime.tryout.talk import only
    from triton_runtime.tryout.talk.chat import Conversation, chat_models

    gateway, is_live = _client("openai"), sys.stdin.isatty()
    try:
        available = chat_models(gateway)
    except Error as error:
        raise Error(
            f"{str(error).rstrip('.')}. Is TRITON_OPENAI_FRONTEND=true served there?"
        ) from None
    options = {
        "model": _named(model) or only(available),
        "temperature": temperature,
        "max_tokens": max_tokens,
    }
    conversation = Conversation(
        gateway, {k: v for k, v in options.items() if v is not None}, system
    )
    with suppress(ImportError):
        import readline  # noqa: F401  # Importing it gives `input` editing and a history.
    with suppress(EOFError):
        while (line := input("> " if is_live else "").strip()) not in ("/quit", "/exit"):
            try:
                if line == "/clear":
                    conversation.forget()
                elif line:
                    _show(conversation.reply_to(line))
            except (Error, KeyboardInterrupt) as error:
                if not is_live:
                    raise
                log.error("%s", str(error) or "stopped")


@click.group("test", context_settings=HELP_FLAGS, invoke_without_command=True)
@click.pass_context
def test(context: click.Context) -> None:
    """Try a running server. With no command, run health and then smoke."""
    if context.invoked_subcommand is None:
        for command in (health, smoke):
            with command.make_context(command.name, [], context) as own:
                command.invoke(own)


@test.command("health", cls=Command)
@json_flag
@click.pass_context
def health(context: click.Context, as_json: bool) -> None:
    """Show the server or director and its models. Exits 1 unless all of them can answer."""
    has_director = settings.load(settings.Director, os.environ).url
    context.invoke(director_status if has_director else status, as_json=as_json)


@test.command("smoke", cls=Command)
@click.option("--model", "-m", help="Without it, TRITON_MODEL or every model.")
@input_option
def smoke(model: str | None, text: str | None) -> None:
    """Send one request to each model. Exits 1 if one fails."""
    from triton_runtime.tryout.talk import loaded_models

    chosen, problems = _named(model), Problems()
    if not (names := [chosen] if chosen else loaded_models(_client("http"))):
        raise Error("the server has no model. Load one first.")
    for name in names:
        try:
            click.echo(f"{name}: {_target(name).try_once(text)}")
        except Error as error:
            problems.add(f"{name}: {error}")
    problems.raise_any()


@test.command("bench", cls=Command)
@model_option
@input_option
@click.option("-n", "count", type=POSITIVE, default=100, show_default=True, help="Requests.")
@click.option("--concurrent", type=click.IntRange(1, 1024), default=1, show_default=True)
@json_flag
def bench(model: str | None, text: str | None, count: int, concurrent: int, as_json: bool) -> None:
    """Measure a model's throughput and latency. Exits 1 if a request fails."""
    from triton_runtime.tryout.talk.load import measure

    target = _target(model)
    result = {"model": target.name, **measure(partial(target.try_once, text), count, concurrent)}
    lines = (f"{name}: {value}" for name, value in result.items() if value is not None)
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(lines))
    sys.exit(bool(result["failed"]))
