"""The command line of NVIDIA's OpenAI frontend, which runs Triton inside itself."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from triton_runtime.base.errors import Problems
from triton_runtime.models.store.selection import Selection
from triton_runtime.repository.backend import HubModel
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import NEWEST, Target
from triton_runtime.repository.tokenizer import tokenizers_of
from triton_runtime.settings import Listening, Server


def _tokenizer(repository: Path, name: str) -> str | None:
    """That of the version which will answer."""
    target = Target(NEWEST, opens_artifacts=False)
    model = read_repository(repository, target, [name]).models.get(name)
    found = next(tokenizers_of(model.path, max(model.served, default=1)), None) if model else None
    return found.name if isinstance(found, HubModel) else str(found) if found else None


def frontend_arguments(
    listening: Listening,
    settings: Server,
    tokenizer: str | None,
    selection: Selection,
    environment: Mapping[str, str],
) -> Iterator[str]:
    repository, model, problems = selection.repository, selection.model, Problems()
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
    if tokenizer := tokenizer or (model and _tokenizer(repository, model)):
        yield f"--tokenizer={tokenizer}"
    if settings.log_verbose:
        yield f"--tritonserver-log-verbose-level={settings.log_verbose}"
    if listening.allow_http or listening.allow_grpc:
        yield "--enable-kserve-frontends"
        yield f"--kserve-http-port={listening.http_port}"
        yield f"--kserve-grpc-port={listening.grpc_port}"
