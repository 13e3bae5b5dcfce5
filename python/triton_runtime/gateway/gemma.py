"""Gemma's tool calls, which are like JSON with bare keys and a special token for quotes."""

import json
import re

OPENINGS = ("<|tool_call>", "<start_function_call>")
CALL = re.compile(
    r"(?s)(?:<\|tool_call>|<start_function_call>)call:([^{\s]+)(\{.*?\})\s*(?:<tool_call\|>|<end_function_call>)"
)
QUOTE = re.compile(r'<\|"\|>|<escape>')
KEY = re.compile(r"(?<=[{,])\s*([^\s{}\[\],:]+)\s*:")
# The other special tokens, which the engine drops unless we ask to see those of a call.
MARKS = re.compile(r"<\|(channel|tool_response)>|<(channel|turn)\|>|<start_function_response>")


def _as_json(call: re.Match[str]) -> str:
    parts = QUOTE.split(call[2])
    parts[1::2] = map(json.dumps, parts[1::2])
    parts[::2] = (KEY.sub(lambda key: f"{json.dumps(key[1])}:", part) for part in parts[::2])
    return f'{{"name": {json.dumps(call[1])}, "arguments": {"".join(parts)}}}'


def calls_as_json(text: str) -> str:
    return CALL.sub(_as_json, text)
