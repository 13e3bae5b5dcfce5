"""A model's own chat template. It comes with the weights, so it runs in a sandbox."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from triton_runtime.base.errors import Error
from triton_runtime.base.files import stamp
from triton_runtime.base.text import Json, read_object, read_text
from triton_runtime.gateway import gemma
from triton_runtime.gateway.failures import ApiError, refuse
from triton_runtime.repository.tokenizer import TOKENIZER_FILES


class _Generation(Extension):
    """Transformers' tag for training, which changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise(message: str) -> NoReturn:
    raise refuse("messages", f"the model's chat template refuses them: {message}")


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own escapes HTML and sorts keys, and models were trained on neither."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


SANDBOX = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
)
SANDBOX.filters["tojson"] = _to_json
SANDBOX.globals |= {"raise_exception": _raise, "strftime_now": lambda f: datetime.now().strftime(f)}


@dataclass(frozen=True)
class ChatTemplate:
    plain: jinja2.Template
    with_tools: jinja2.Template | None
    """None if it knows nothing of tools."""
    tokens: dict[str, str]
    added_prefix: str
    """What the engine's tokenizer puts before any text."""
    takes_images: bool
    calls_in_special_tokens: bool

    def render(self, messages: Sequence[Json], tools: Sequence[Json], variables: Json) -> str:
        template = self.with_tools if tools and self.with_tools else self.plain
        given = {"add_generation_prompt": True, **variables, **self.tokens}
        try:
            text = template.render(given, messages=messages, tools=tools or None)
        except ApiError:
            raise
        except SecurityError as error:
            raise ApiError(500, f"The model's chat template is unsafe: {error}") from None
        except Exception as error:  # It is the model's code, and may raise anything.
            raise refuse("messages", f"the model's chat template fails on them: {error}") from None
        # With two of that token, a model answers worse.
        return text.removeprefix(self.added_prefix)


def _json(file: Path) -> Json:
    return read_object(file) if file.is_file() else {}


def _sources(directory: Path, config: Json) -> dict[str, str]:
    if (own := directory / "chat_template.jinja").is_file():
        return {"default": read_text(own)}
    key = "chat_template"
    found = config.get(key) or _json(directory / f"{key}.json").get(key)
    if isinstance(found, list):
        return {entry["name"]: entry["template"] for entry in found}
    return {"default": found} if found else {}


@lru_cache(maxsize=64)
def _load(directory: Path, _stamps: object) -> ChatTemplate | None:
    config = _json(directory / "tokenizer_config.json")
    if "default" not in (sources := _sources(directory, config)):
        return None
    tokens = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in config.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }
    start, adds_start = tokens.get("bos_token", ""), config.get("add_bos_token")
    if start and adds_start is None:
        finishing = _json(directory / "tokenizer.json").get("post_processor")
        adds_start = json.dumps(start) in json.dumps(finishing)
    for_tools = sources.get("tool_use", sources["default"])
    return ChatTemplate(
        SANDBOX.from_string(sources["default"]),
        SANDBOX.from_string(for_tools) if "tools" in for_tools else None,
        tokens,
        start if adds_start else "",
        "image" in sources["default"],
        any(opening in for_tools for opening in gemma.OPENINGS),
    )


def load(model: str, directory: Path | None) -> ChatTemplate:
    files = [directory / name for name in TOKENIZER_FILES] if directory else []
    stamps = tuple(stamp(file.stat()) for file in files if file.is_file())
    try:
        template = _load(directory, stamps) if directory else None
    except (Error, OSError, ValueError, KeyError, TypeError, jinja2.TemplateError) as error:
        raise ApiError(500, f"The chat template of {model} is damaged: {error}") from None
    if template is None:
        advice = "Use /v1/completions, or set TRITON_OPENAI_TOKENIZER to a tokenizer that has one."
        raise refuse("model", f"{model} has no chat template. {advice}")
    return template
