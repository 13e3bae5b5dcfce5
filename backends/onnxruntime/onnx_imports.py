"""Imported first, so that numpy and ONNX Runtime start without what no model needs.

Each instance is a process, and pays for every thread and module again.
"""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

# numpy 1 imports these with itself, which takes 3 MiB. numpy 2 waits until they are used.
UNUSED = [f"numpy.{name}" for name in ("ctypeslib", "fft", "ma", "polynomial", "random")]


class _Postponed(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Its pool has a thread for each core, and ONNX Runtime has its own arithmetic.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
postponed = {name: _Postponed(name) for name in UNUSED if name not in sys.modules}
sys.modules.update(postponed)
importlib.import_module("numpy")
for name in postponed:
    del sys.modules[name]
