"""A conversation through the gateway, read from stdin."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import Client
from triton_runtime.tryout.talk import only

log = logging.getLogger(__name__)


def _chat_models(gateway: Client) -> list[str]:
    """All that it lists, unless it says which of them generate text."""
    try:
        listed = gateway.call("/v1/models")["data"]
    except Error as error:
        advice = "Is TRITON_OPENAI_FRONTEND=true served there?"
        raise Error(f"{str(error).rstrip('.')}. {advice}") from None
    return [model["id"] for model in listed if model.get("kind", "llm") == "llm"]


def converse(
    gateway: Client, options: Json, system: str | None, show: Callable[[Iterable[str]], None]
) -> None:
    """`options` are the fields of every request. Those that are None are left out."""
    available, is_live = _chat_models(gateway), sys.stdin.isatty()
    fields = {name: value for name, value in options.items() if value is not None}
    fields |= {"model": options["model"] or only(available), "stream": True}
    opening = [{"role": "system", "content": system}] if system else []
    turns: list[Json] = []

    def reply_to(text: str) -> Iterator[str]:
        """A turn that fails or is interrupted is left out of the history."""
        question, answer = {"role": "user", "content": text}, []
        body = {**fields, "messages": [*opening, *turns, question]}
        for event in gateway.events("/v1/chat/completions", body):
            answer.append(event["choices"][0]["delta"].get("content") or "")
            yield answer[-1]
        turns.extend([question, {"role": "assistant", "content": "".join(answer)}])

    with suppress(ImportError):
        import readline  # noqa: F401  # Importing it gives `input` editing and a history.
    with suppress(EOFError):
        while (line := input("> " if is_live else "").strip()) not in ("/quit", "/exit"):
            try:
                if line == "/clear":
                    turns.clear()
                elif line:
                    show(reply_to(line))
            except (Error, KeyboardInterrupt) as error:
                if not is_live:
                    raise
                log.error("%s", str(error) or "stopped")
