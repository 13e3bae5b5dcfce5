"""The backends that we know, a file to each."""

from triton_runtime.repository.backend import Backend
from triton_runtime.repository.backends import (
    fil,
    onnxruntime,
    openvino,
    python,
    pytorch,
    tensorflow,
    tensorrt,
    transformers,
    vllm,
)
from triton_runtime.repository.model import Model

# In the order in which Triton guesses.
BACKENDS = (
    tensorflow.BACKEND,
    tensorrt.BACKEND,
    onnxruntime.BACKEND,
    openvino.BACKEND,
    pytorch.BACKEND,
    python.BACKEND,
    vllm.BACKEND,
    fil.BACKEND,
    transformers.BACKEND,
    *map(Backend, ("dali", "tensorrtllm")),
)
ARTIFACTS = [(backend, artifact) for backend in BACKENDS for artifact in backend.artifacts]
_BY_NAME = {backend.name: backend for backend in BACKENDS}


def backend_named(name: str) -> Backend:
    return _BY_NAME.get(name) or Backend(name, is_stock=False)


def backend_of(model: Model) -> Backend:
    """An ensemble's has no name, and neither has that of a config which cannot be read."""
    return backend_named(model.config.backend if model.config else "")


def label(model: Model) -> str:
    return backend_of(model).label or (model.config.platform if model.config else "")
