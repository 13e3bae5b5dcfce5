"""A conversation through the OpenAI gateway."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from triton_runtime.base.text import Json
from triton_runtime.client import Client


def chat_models(gateway: Client) -> list[str]:
    """All that it lists, unless it says which of them generate text."""
    listed = gateway.call("/v1/models")["data"]
    return [model["id"] for model in listed if model.get("kind", "llm") == "llm"]


@dataclass
class Conversation:
    gateway: Client
    options: Json
    """The fields of every request."""
    system: str | None
    _turns: list[Json] = field(default_factory=list)

    def forget(self) -> None:
        self._turns.clear()

    def reply_to(self, text: str) -> Iterator[str]:
        """A turn that fails or is interrupted is left out of the history."""
        opening = [{"role": "system", "content": self.system}] if self.system else []
        question, answer = {"role": "user", "content": text}, []
        body = {**self.options, "messages": [*opening, *self._turns, question], "stream": True}
        for event in self.gateway.events("/v1/chat/completions", body):
            answer.append(event["choices"][0]["delta"].get("content") or "")
            yield answer[-1]
        self._turns += [question, {"role": "assistant", "content": "".join(answer)}]
