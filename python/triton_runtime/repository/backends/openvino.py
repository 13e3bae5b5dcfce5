"""OpenVINO: a graph, with its weights beside it."""

from pathlib import Path

from triton_runtime.repository.backend import Artifact, Backend


class OpenVino(Backend):
    def companions(self, artifact: Path) -> list[Path]:
        return [artifact.with_suffix(".bin")] if artifact.suffix == ".xml" else []


BACKEND = OpenVino("openvino", [Artifact("model.xml")])
