"""A Python-based Triton backend for forests of trees, with the interface of NVIDIA's FIL."""

from triton_backend.batches import Engine
from triton_backend.instance import Instance
from triton_backend.model import EngineModel


class TritonPythonModel(EngineModel):
    def load(self, instance: Instance) -> Engine:
        # Not at the top, because Triton also imports this file only to complete the config.
        from forest_engine import load_engine

        return load_engine(instance)
