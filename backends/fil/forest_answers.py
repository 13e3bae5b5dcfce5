"""From a forest's scores to the answer that its config asks for."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triton_backend.config import ConfigError, Parameters


def _threshold(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ConfigError(f"the parameter threshold is {text!r}. Use a number, such as 0.5.")


@dataclass(frozen=True)
class Answering:
    is_classifier: bool
    gives_probabilities: bool
    threshold: float
    width: int
    """Of the config's output."""

    @classmethod
    def of(cls, parameters: Parameters, width: int) -> "Answering":
        """NVIDIA has renamed output_class to is_classifier, and lets the old name win."""
        is_classifier = parameters.is_on("output_class", parameters.is_on("is_classifier"))
        threshold = _threshold(parameters.pop("threshold", "0.5"))
        return cls(is_classifier, parameters.is_on("predict_proba"), threshold, width)

    def from_scores(self, scores: NDArray[Any]) -> NDArray[Any]:
        """A forest for two classes may have one score, which is that of the second."""
        has_one = scores.shape[1] == 1
        if self.gives_probabilities:
            return np.hstack([1 - scores, scores]) if has_one and self.width != 1 else scores
        if not self.is_classifier:
            return scores
        classes: NDArray[Any] = scores > self.threshold if has_one else scores.argmax(1)[:, None]
        return classes
