"""Which backend Triton picks for a model, and whether there is one."""

import re
from pathlib import Path

from triton_runtime.base.errors import closest
from triton_runtime.base.text import encode_text
from triton_runtime.repository.backend import Artifact, Backend
from triton_runtime.repository.backends import ARTIFACTS, BACKENDS, backend_named, backend_of
from triton_runtime.repository.config import config_advice
from triton_runtime.repository.findings import Rewrite
from triton_runtime.repository.model import Model

GUESSED = [(backend, artifact) for backend, artifact in ARTIFACTS if backend.is_guessed]
NEWER_PLATFORMS_SINCE = (2, 67)
OWN_STUB = "triton_python_backend_stub"
SHELL_TROUBLE = re.compile(r"""[\s;&|<>()$`\\"']|\{.*(,|\.\.).*\}|/#[^/]*$""", re.ASCII)


def _matches(backend: Backend, artifact: Artifact, model: Model, first: Path | None) -> bool:
    config = model.config
    if config.backend not in ("", backend.name):
        return False
    if config.platform:
        takes_any = bool(config.backend) and not artifact.platform
        return takes_any or config.platform in (artifact.platform, *backend.newer_platforms)
    if config.backend and len(backend.artifacts) == 1:
        return True
    if not backend.is_guessed:
        return False
    if config.default_model_filename:
        return bool(config.default_model_filename == artifact.name)
    return first is not None and (first / artifact.name).exists()


def complete(model: Model, first: Path | None) -> None:
    """Fill in the backend, platform and file name as Triton does, from its `first` directory."""
    config = model.config
    found = [pair for pair in ARTIFACTS if _matches(*pair, model, first)]
    if not (found or config.backend or config.platform == "ensemble"):
        found = [pair for pair in GUESSED if pair[1].name == config.default_model_filename]
    if found:
        backend, artifact = found[0]
        config.backend, config.platform = backend.name, config.platform or artifact.platform
        if backend.is_guessed:
            config.default_model_filename = config.default_model_filename or artifact.name
    elif not (config.backend or config.platform or config.default_model_filename):
        # The last resort is a name such as `model.mybackend`.
        config.backend = model.name.partition(".")[2]
    model.runs_in_stub = backend_of(model).runs_in_stub(model)


def _report_no_backend(model: Model, first: Path | None) -> None:
    platform = model.config.platform
    if platform:
        platforms = [artifact.platform for _, artifact in ARTIFACTS if artifact.platform]
        guess = closest(platform, [*platforms, "ensemble"])
        fix = f'Did you mean "{guess}"?' if guess else "Set backend too."
        if backend_named(platform).is_stock:
            fix = f'Write backend: "{platform}" instead.'
        model.error(("platform",), f"no backend has the platform {platform!r}.", fix)
    elif model.config.HasField("ensemble_scheduling"):
        model.error(("ensemble_scheduling",), "it has no platform.", 'Add platform: "ensemble".')
    elif model.versions and first:
        looked = f"Triton guesses one only from {first.name}/, its first directory by name"
        cause = f"it names no backend. {looked}, and sees no model file that it knows there."
        present = (b.name for b, found in ARTIFACTS if any(model.path.glob(f"[0-9]*/{found.name}")))
        name = next(present, "NAME")
        model.error((), cause, f'Add backend: "{name}" to config.pbtxt.{config_advice(model)}')


def _check_pair(model: Model, backend: Backend) -> None:
    platform = model.config.platform
    platforms = [artifact.platform for artifact in backend.artifacts if artifact.platform]
    is_foreign = platforms and platform not in (*platforms, *backend.newer_platforms)
    if platform == "ensemble" or is_foreign:
        fix = f"Set platform to {' or '.join(platforms)}." if platforms else "Remove backend."
        cause = f"the platform {platform!r} does not go with the backend {backend.name!r}."
        model.error(("platform",), cause, fix)


def _hide(model: Model, field: str, value: str, cause: str, instead: str) -> None:
    """A fault that a clean view hides, by writing `instead` in place of the field."""
    written = rf"""\b{field}\s*:\s*(["']){re.escape(value)}\1[ \t]*[,;]?"""
    model.text, count = re.subn(written, instead, model.text)
    repair = Rewrite(model.config_path, encode_text(model.text)) if count else None
    fix = f"Write {instead}." if instead else f"Remove {field}."
    fix += " Until then triton-serve does so in a view." * bool(repair)
    model.error((field,), cause, fix, certain=not repair, repair=repair)


def _check_ours(model: Model, backend: Backend) -> None:
    """A config that comes from another server may name what only NVIDIA's backend has there."""
    runtime, platform = model.config.runtime, model.config.platform
    if runtime not in ("", "model.py"):
        cause = f"it names the runtime {runtime}, and the {backend.name} backend here is Python."
        _hide(model, "runtime", backend.library, cause, "")
    if platform in backend.newer_platforms and model.target.version < NEWER_PLATFORMS_SINCE:
        cause = f"this Triton does not know the platform {platform}."
        _hide(model, "platform", platform, cause, f'platform: "{backend.artifacts[0].platform}"')


def _check_installed(model: Model, backend: Backend) -> None:
    name, installed = backend.name, model.target.backends
    library = model.config.runtime or backend.library
    homes = [model.path, *(model.path / str(version) for version in model.served)]
    if library != "model.py" and any((home / library).is_file() for home in homes):
        return
    if model.runs_in_stub and backend.name != "python":
        _check_ours(model, backend)
    if backend.is_stock:
        backend.check_installed(model)
    elif name not in (installed or ()):
        nicknames = {known.nickname: known.name for known in BACKENDS}
        names = {*(known.name for known in BACKENDS), *(installed or ())}
        guess = nicknames.get(name.lower()) or closest(name, names, 0.8)
        fix = f"Install it, set TRITON_BACKEND_DIR, or put {library} beside the config."
        model.error(
            ("backend",),
            f"there is no backend {name!r} here.",
            f'Did you mean "{guess}"?' if guess else fix,
            certain=installed is not None or guess is not None,
        )


def _check_stub_path(model: Model, backend: Backend) -> None:
    """Refuse a path that bash would misread, since Triton puts it into a command unquoted."""
    is_stock = backend.uses_stub == "always"
    is_ours = (model.target.backends or {}).get(backend.name, backend.uses_stub == "ours")
    # Triton also tries a model's own stub through /bin/sh, where nothing of ours can step in.
    is_quoted = model.target.quotes_paths and not (model.path / OWN_STUB).exists()
    unquoted = f"/{model.name}" if is_quoted else str(model.served_path)
    if (is_stock or is_ours) and SHELL_TROUBLE.search(unquoted):
        cause = f"its path has a space or shell character, on which the {backend.name} backend"
        cause += " hangs." if is_stock else " of triton-runtime hangs."
        fix = "Rename it, or reach it through a link with a plain name."
        model.error(model.path, cause, fix, certain=is_stock)
        model.stub_hang = model.findings[-1]


def check(model: Model, first: Path | None) -> None:
    if (backend := backend_of(model)).name:
        _check_pair(model, backend)
        _check_installed(model, backend)
        _check_stub_path(model, backend)
    elif model.config.platform != "ensemble":
        _report_no_backend(model, first)
