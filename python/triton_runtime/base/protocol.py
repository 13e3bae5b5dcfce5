"""Triton's protobuf messages, from the tritonclient package."""

import importlib.util
import sys
import threading
from functools import cache
from typing import Any

from triton_runtime.base.errors import Error

PACKAGE = "tritonclient.grpc"
_importing = threading.Lock()


@cache
def messages(module: str) -> Any:
    """A module of the package, without the package's own imports of gRPC and numpy."""
    with _importing:
        return _import(module)


def _import(module: str) -> Any:
    if PACKAGE in sys.modules:
        return importlib.import_module(f"{PACKAGE}.{module}")
    spec = importlib.util.find_spec("tritonclient") and importlib.util.find_spec(PACKAGE)
    if spec is None:
        raise Error("tritonclient is not installed. Reinstall triton-runtime.")
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    try:
        return importlib.import_module(f"{PACKAGE}.{module}")
    finally:
        del sys.modules[PACKAGE]
