"""Which backend Triton picks for a model, and whether there is one."""

import re
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import closest
from triton_runtime.repository.config import config_advice
from triton_runtime.repository.model import Model


@dataclass(frozen=True)
class Format:
    backend: str
    platform: str
    artifact: str


# In the order in which Triton guesses. It never guesses the last.
FORMATS = (
    Format("tensorflow", "tensorflow_savedmodel", "model.savedmodel"),
    Format("tensorflow", "tensorflow_graphdef", "model.graphdef"),
    Format("tensorrt", "tensorrt_plan", "model.plan"),
    Format("onnxruntime", "onnxruntime_onnx", "model.onnx"),
    Format("openvino", "", "model.xml"),
    Format("pytorch", "pytorch_libtorch", "model.pt"),
    Format("python", "", "model.py"),
    Format("vllm", "", "model.json"),
)
GUESSED = FORMATS[:-1]
STOCK = {found.backend for found in FORMATS} | {"dali", "fil", "tensorrtllm"}
ALIASES = {"onnx": "onnxruntime", "torch": "pytorch", "trt": "tensorrt", "tf": "tensorflow"}

SHELL_TROUBLE = re.compile(r"""[\s;&|<>()$`\\"']|\{.*(,|\.\.).*\}|/#[^/]*$""", re.ASCII)


def label(model: Model) -> str:
    """The backend as TRITON_MODEL_BACKEND and the env file spell it."""
    name = model.config.backend or model.config.platform if model.config else ""
    return "onnx" if name == "onnxruntime" else name


def _matches(found: Format, model: Model, first: Path | None) -> bool:
    config = model.config
    if config.backend not in ("", found.backend):
        return False
    if config.platform:
        return config.platform == found.platform or (
            config.backend == found.backend and not found.platform
        )
    if config.backend not in ("", "tensorflow"):
        return True
    if found not in GUESSED:
        return False
    if config.default_model_filename:
        return bool(config.default_model_filename == found.artifact)
    return first is not None and (first / found.artifact).exists()


def complete(model: Model, first: Path | None) -> None:
    """Fill in the backend, platform and file name as Triton does, from its `first` directory."""
    config = model.config
    found = next((found for found in FORMATS if _matches(found, model, first)), None)
    if found is None and not config.backend and config.platform != "ensemble":
        named = [f for f in GUESSED if f.artifact == config.default_model_filename]
        found = named[0] if named else None
    if found:
        config.backend = found.backend
        config.platform = config.platform or found.platform
        if found.backend != "vllm":
            config.default_model_filename = config.default_model_filename or found.artifact
    elif not (config.backend or config.platform or config.default_model_filename):
        # The last resort is a name such as `model.mybackend`.
        config.backend = model.name.partition(".")[2]


def _report_no_backend(model: Model, first: Path | None) -> None:
    platform = model.config.platform
    if platform:
        platforms = [found.platform for found in FORMATS if found.platform]
        guess = closest(platform, [*platforms, "ensemble"])
        fix = f'Did you mean "{guess}"?' if guess else "Set backend too."
        if platform in STOCK:
            fix = f'Write backend: "{platform}" instead.'
        model.error(("platform",), f"no backend has the platform {platform!r}.", fix)
    elif model.config.HasField("ensemble_scheduling"):
        model.error(("ensemble_scheduling",), "it has no platform.", 'Add platform: "ensemble".')
    elif model.versions and first:
        looked = f"Triton guesses one only from {first.name}/, its first directory by name"
        cause = f"it names no backend. {looked}, and sees no model file that it knows there."
        present = (f for f in FORMATS if any(model.path.glob(f"[0-9]*/{f.artifact}")))
        name = next((found.backend for found in present), "NAME")
        model.error((), cause, f'Add backend: "{name}" to config.pbtxt.{config_advice(model)}')


def _check_pair(model: Model) -> None:
    backend, platform = model.config.backend, model.config.platform
    platforms = [found.platform for found in FORMATS if found.backend == backend and found.platform]
    # Newer servers have more platforms for PyTorch.
    if platform == "ensemble" or (platforms and platform not in [*platforms, "torch_aoti"]):
        fix = f"Set platform to {' or '.join(platforms)}." if platforms else "Remove backend."
        cause = f"the platform {platform!r} does not go with the backend {backend!r}."
        model.error(("platform",), cause, fix)


def _check_installed(model: Model) -> None:
    backend, installed = model.config.backend, model.target.backends
    library = model.config.runtime or f"libtriton_{backend}.so"
    homes = [model.path, *(model.path / str(version) for version in model.served)]
    if library != "model.py" and any((home / library).is_file() for home in homes):
        return
    if backend == "python" and library != "libtriton_python.so":
        model.error(("runtime",), f"the Python backend has no runtime {library!r}.", "Remove it.")
    elif backend in STOCK:
        if installed is not None and backend not in installed:
            cause = f"the {backend} backend is not installed here."
            model.warn(("backend",), cause, "Install it, or set TRITON_BACKEND_DIR.")
    elif backend not in (installed or ()):
        guess = ALIASES.get(backend.lower()) or closest(backend, STOCK | set(installed or ()), 0.8)
        fix = f"Install it, set TRITON_BACKEND_DIR, or put {library} beside the config."
        model.error(
            ("backend",),
            f"there is no backend {backend!r} here.",
            f'Did you mean "{guess}"?' if guess else fix,
            certain=installed is not None or guess is not None,
        )


def _check_stub_path(model: Model) -> None:
    """Triton puts the path into a bash command unquoted, and its Python reads paths as ASCII."""
    backend = model.config.backend
    path = str((model.target.destination or model.path.parent) / model.name)
    is_ours = (model.target.backends or {}).get(backend, backend == "onnxruntime")
    is_stock = backend in ("python", "vllm")
    fix = "Rename it, or reach it through a link with a plain name."
    if (is_stock or is_ours) and SHELL_TROUBLE.search(path):
        cause = f"its path has a space or shell character, on which the {backend} backend"
        cause += " hangs." if is_stock else " of triton-runtime hangs."
        model.error(model.path, cause, fix, certain=is_stock)
        model.stub_hang = model.findings[-1]
    elif backend == "python" and not path.isascii():
        model.error(model.path, "the Python backend cannot import from outside ASCII.", fix)


def check(model: Model, first: Path | None) -> None:
    if model.config.backend:
        _check_pair(model)
        _check_installed(model)
        _check_stub_path(model)
    elif model.config.platform != "ensemble":
        _report_no_backend(model, first)
