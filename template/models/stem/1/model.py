"""Reduces each English word of a text to its stem."""

from typing import Any

import numpy as np
import snowballstemmer
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, _arguments: dict[str, str]) -> None:
        self._stemmer = snowballstemmer.stemmer("english")

    def _answer(self, request: Any) -> Any:
        texts = triton.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        words = (text.decode(errors="replace").lower().split() for text in texts)
        stems = [[" ".join(self._stemmer.stemWords(some)).encode()] for some in words]
        return triton.InferenceResponse([triton.Tensor("stems", np.array(stems, object))])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]
