"""PyTorch: TorchScript, or the Python code of a module."""

from triton_runtime.repository.backend import Artifact, Backend
from triton_runtime.repository.model import Model


class PyTorch(Backend):
    def check(self, model: Model) -> None:
        model.may_complete_itself = model.runs_in_stub  # The compiled one fills in nothing.
        for file in (file for file in model.artifacts if file.suffix != ".py"):
            with file.open("rb") as opened:
                if not opened.read(2).startswith((b"PK", b"\x80")):
                    cause = "it is neither a zip nor a pickle."
                    model.warn(file, cause, "Save it with torch.jit.save.")


BACKEND = PyTorch(
    "pytorch",
    [Artifact("model.pt", "pytorch_libtorch")],
    newer_platforms=["torch_aoti"],
    nickname="torch",
    needs_regular_file=True,
)
