"""Tool calls: telling a model of the tools, forcing a call, and finding calls in its text."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from triton_runtime.base.text import Json
from triton_runtime.gateway import gemma
from triton_runtime.gateway.failures import refuse
from triton_runtime.gateway.requests import Chat, Message, Tool

OPENING = "<tool_call>"
OPENINGS = (OPENING, *gemma.OPENINGS)
# Hermes and Qwen tag each call. Mistral and Llama start with bare JSON, after a special token.
WRAPPING = re.compile(r"(?:\s|;|</?tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>)*")
BARE_STARTS = ("{", "[", "<|python_tag|>")

INSTRUCTIONS = (
    "You can call these functions:\n{tools}\n"
    'To call one, answer <tool_call>{{"name": NAME, "arguments": {{...}}}}</tool_call>'
)


def offered(chat: Chat) -> list[Tool]:
    """Those that the model may call."""
    if isinstance(chat.tool_choice, Tool):
        name = chat.tool_choice.function.name
        if named := [tool for tool in chat.tools if tool.function.name == name]:
            return named
        raise refuse("tool_choice", f"{name!r} is not in tools.")
    if chat.tool_choice == "required" and not chat.tools:
        raise refuse("tool_choice", "it needs tools.")
    return [] if chat.tool_choice == "none" else chat.tools


def _rooted(schema: Any, place: str) -> Any:
    """A schema for use inside another, where its references must start at `place`."""
    if isinstance(schema, list):
        return [_rooted(item, place) for item in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _rooted(value, place) for key, value in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and target.startswith("#"):
        inner["$ref"] = place + target[1:]
    return inner


def forcing_schema(chat: Chat) -> Json | None:
    """What the output must match when a call is demanded. Any model can follow that."""
    if chat.tool_choice in ("auto", "none"):
        return None
    definitions = {
        f"tool{number}": _rooted(tool.function.parameters, f"#/$defs/tool{number}")
        for number, tool in enumerate(offered(chat))
    }
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool.function.name},
                "arguments": {"$ref": f"#/$defs/{key}"},
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for key, tool in zip(definitions, offered(chat), strict=True)
    ]
    one: Json = {"anyOf": calls}
    takes_several = chat.tool_choice == "required" and chat.parallel_tool_calls
    return {
        "$defs": definitions,
        **({"type": "array", "items": one, "minItems": 1} if takes_several else one),
    }


def _arguments(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text or "{}")
    raise refuse("messages", "the arguments of a tool call are not JSON.")


def _for_template(message: Message, knows_tools: bool) -> Json:
    role = "system" if message.role == "developer" else message.role
    calls = [
        {"name": call.function.name, "arguments": _arguments(call.function.arguments)}
        for call in message.tool_calls
    ]
    if not knows_tools and role == "tool" and not message.images:
        return {"role": "user", "content": f"<tool_response>{message.text}</tool_response>"}
    if not knows_tools:
        tagged = "".join(f"{OPENING}{json.dumps(call)}</tool_call>" for call in calls)
        calls, text = [], message.text + tagged
    else:
        text = message.text
    optional = {
        "name": message.name,
        "tool_call_id": message.tool_call_id,
        "tool_calls": [
            {"id": given.id, "type": "function", "function": call}
            for given, call in zip(message.tool_calls, calls, strict=False)
        ],
    }
    if message.images and role != "user":
        raise refuse("messages", "only a user's message may have an image.")
    return {
        "role": role,
        "content": message.parts if message.images else text,
        **{k: v for k, v in optional.items() if v},
    }


def conversation(chat: Chat, knows_tools: bool) -> tuple[list[Json], list[Json]]:
    """The messages and tools for a template. One that would drop the tools gets them as text."""
    messages = [_for_template(message, knows_tools) for message in chat.messages]
    tools = [tool.model_dump(exclude_none=True) for tool in offered(chat)]
    if knows_tools or not tools:
        return messages, tools
    text = INSTRUCTIONS.format(tools="\n".join(json.dumps(tool["function"]) for tool in tools))
    if messages[0]["role"] == "system":
        text = f"{messages.pop(0)['content']}\n\n{text}"
    return [{"role": "system", "content": text}, *messages], []


def _values(text: str) -> Iterator[Any]:
    position = 0
    while (gap := WRAPPING.match(text, position)) and gap.end() < len(text):
        value, position = json.JSONDecoder().raw_decode(text, gap.end())
        yield from value if isinstance(value, list) else [value]


class CallFinder:
    """Lets text through as it comes, and holds back what may be a call."""

    def __init__(self, tools: Sequence[Tool], most: int | None) -> None:
        self._names, self._most = [tool.function.name for tool in tools], most
        self._held, self._has_spoken = "", False

    def feed(self, text: str) -> str:
        self._held += gemma.MARKS.sub("", text)
        start = self._held.lstrip()
        if not self._has_spoken and any(s.startswith(start[: len(s)]) for s in BARE_STARTS):
            return ""
        places = (place for place, letter in enumerate(self._held) if letter == "<")
        tags = (
            p for p in places if any(t.startswith(self._held[p : p + len(t)]) for t in OPENINGS)
        )
        end = next(tags, len(self._held))
        spoken, self._held = self._held[:end], self._held[end:]
        self._has_spoken |= bool(spoken.strip())
        return spoken

    def finish(self) -> tuple[str, list[Json]]:
        """What was held, as text or else as calls."""
        with suppress(ValueError, AttributeError, RecursionError):
            found = [
                (v.get("name"), v.get("arguments", v.get("parameters", {})))
                for v in _values(gemma.calls_as_json(self._held))
            ]
            if found and all(name in self._names for name, _ in found):
                return "", [_call(name, arguments) for name, arguments in found[: self._most]]
        return self._held, []


def _call(name: str, arguments: object) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    # Mistral's templates take back only an id of nine letters and digits.
    identity = secrets.token_hex(5)[:9]
    return {"id": identity, "type": "function", "function": {"name": name, "arguments": text}}
