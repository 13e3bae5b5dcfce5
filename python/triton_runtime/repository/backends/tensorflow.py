"""TensorFlow: a SavedModel directory, or a GraphDef."""

from pathlib import Path

from triton_runtime.repository.backend import Artifact, Backend
from triton_runtime.repository.model import Model

SAVED_MODEL = Artifact("model.savedmodel", "tensorflow_savedmodel")


class TensorFlow(Backend):
    def main_file(self, model: Model, artifact: Path) -> Path:
        if model.config.platform != SAVED_MODEL.platform:
            return artifact
        text_form = artifact / "saved_model.pbtxt"
        return text_form if text_form.exists() else artifact / "saved_model.pb"


BACKEND = TensorFlow(
    "tensorflow", [SAVED_MODEL, Artifact("model.graphdef", "tensorflow_graphdef")], nickname="tf"
)
