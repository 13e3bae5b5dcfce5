"""TensorRT: a plan, which runs only on a GPU."""

from dataclasses import replace

from triton_runtime.repository.backend import Artifact, Backend
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.schema import enum_name


class TensorRt(Backend):
    def check(self, model: Model) -> None:
        super().check(model)
        for index, group in enumerate(model.config.instance_group):
            if enum_name(group, "kind") == "KIND_CPU":
                at = ("instance_group", index, "kind")
                model.error(at, "TensorRT cannot run as KIND_CPU.", "Use KIND_GPU.")

    def needs(self, model: Model) -> Needs:
        needs = super().needs(model)
        return replace(needs, least_gpus=max(needs.least_gpus, 1))


BACKEND = TensorRt(
    "tensorrt", [Artifact("model.plan", "tensorrt_plan")], nickname="trt", needs_regular_file=True
)
