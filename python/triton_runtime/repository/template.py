"""Expanding the @TOKENS@ of a config.pbtxt.template."""

import re
from pathlib import Path

from triton_runtime.base.errors import Problems, did_you_mean
from triton_runtime.base.text import encode_text, read_text

TEMPLATE = "config.pbtxt.template"
TOKEN = re.compile(r"@[A-Za-z][A-Za-z0-9_]*@")
MODEL_DIRECTORIES = {"@GPT_MODEL_PATH@": "engine", "@TOKENIZER_DIR@": "tokenizer"}


def _escape(value: str) -> str:
    """For use between either kind of quote in protobuf's text format."""
    return re.sub(r"""["'\\\x00-\x1f]""", lambda found: f"\\{ord(found[0]):03o}", value)


def expand(model: Path, backends: Path) -> bytes:
    path = model / TEMPLATE
    values = {
        "@MODEL_NAME@": model.name,
        "@EXECUTOR_WORKER_PATH@": str(backends / "tensorrtllm/trtllmExecutorWorker"),
        **{token: str((model / name).resolve()) for token, name in MODEL_DIRECTORIES.items()},
    }
    text, problems = read_text(path), Problems()
    for number, line in enumerate(text.split("\n"), 1):
        for token in dict.fromkeys(TOKEN.findall(line)):
            place = f"{path}:{number}: {token}"
            if token not in values:
                hint = did_you_mean(token, values) or f" Use one of {', '.join(values)}."
                problems.add(f"{place} is not a token.{hint}")
            elif token in MODEL_DIRECTORIES and not Path(values[token]).is_dir():
                problems.add(f"{place} needs {model / MODEL_DIRECTORIES[token]}/. Add it.")
    problems.raise_any()
    return encode_text(TOKEN.sub(lambda found: _escape(values[found[0]]), text))
