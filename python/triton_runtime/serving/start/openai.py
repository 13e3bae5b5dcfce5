"""The command line of NVIDIA's OpenAI frontend, which runs Triton inside itself."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error, Problems
from triton_runtime.base.text import read_text
from triton_runtime.settings import Listening, Server


def _tokenizer(model: Path) -> str | None:
    """That of the newest version's engine, or else the model's own directory of that name."""
    engines = (file for file in model.glob("*/model.json") if file.parent.name.isdecimal())
    if engine := max(engines, key=lambda file: int(file.parent.name), default=None):
        with suppress(Error, ValueError, KeyError, TypeError):
            name = json.loads(read_text(engine))["model"]
            return str(engine.parent / name if (engine.parent / name).exists() else name)
    return str(model / "tokenizer") if (model / "tokenizer").is_dir() else None


def frontend_arguments(
    listening: Listening,
    settings: Server,
    tokenizer: str | None,
    repository: Path,
    model: str | None,
    environment: Mapping[str, str],
) -> Iterator[str]:
    problems = Problems()
    if not (listening.openai_main and listening.openai_main.is_file()):
        problems.add(
            f"TRITON_OPENAI_MAIN is {listening.openai_main}. Set it to the main.py of "
            "NVIDIA's OpenAI frontend, or unset it to use ours."
        )
    if not (python := shutil.which("python3", path=environment.get("PATH"))):
        problems.add("python3 is not on PATH. Add the one that has the frontend's packages.")
    problems.raise_any()

    yield from (str(python), str(listening.openai_main), f"--model-repository={repository}")
    yield f"--openai-port={listening.openai_port}"
    yield f"--host={listening.host}"
    if tokenizer := tokenizer or (model and _tokenizer(repository / model)):
        yield f"--tokenizer={tokenizer}"
    if settings.log_verbose:
        yield f"--tritonserver-log-verbose-level={settings.log_verbose}"
    if listening.allow_http or listening.allow_grpc:
        yield "--enable-kserve-frontends"
        yield f"--kserve-http-port={listening.http_port}"
        yield f"--kserve-grpc-port={listening.grpc_port}"
