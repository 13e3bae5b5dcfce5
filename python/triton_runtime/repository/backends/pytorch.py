"""PyTorch: TorchScript, an exported program, or the Python code of a module."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from triton_runtime.repository.backend import BOOLEAN, THREADS, Artifact, Backend
from triton_runtime.repository.engines import TORCH, is_packaged, search_path, torch_version
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import ENVIRONMENT, INSTALLED, REQUIREMENTS
from triton_runtime.repository.target import Target

SWITCHES = (
    *("CACHE_CLEANING_ENABLED", "DISABLE_CUDNN", "DISABLE_OPTIMIZED_EXECUTION", "INFERENCE_MODE"),
    *("ENABLE_CACHE_CLEANING", "ENABLE_JIT_EXECUTOR", "ENABLE_JIT_PROFILING"),
    *("ENABLE_TENSOR_FUSER", "ENABLE_WEIGHT_SHARING"),
)
COUNTS = ("INTER_OP_THREAD_COUNT", "INTRA_OP_THREAD_COUNT", "NUM_INTEROP_THREADS", "NUM_THREADS")
# What TorchScript, torch.export and AOTInductor write, and torch.save does not.
SCRIPT_SIGN = "constants.pkl"
PROGRAM_SIGNS = (SCRIPT_SIGN, ".json", ".so")
# The first release that has no torch.jit.load.
WITHOUT_TORCHSCRIPT = (2, 16)


def _holds(file: Path, *endings: str) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return any(name.endswith(endings) for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _lacks_torchscript(target: Target, own_packages: Sequence[Path] = ()) -> bool:
    """Return whether our backend would run a model on a PyTorch that cannot load TorchScript."""
    if not (target.backends or {}).get("pytorch"):
        return False
    found = torch_version([*own_packages, *search_path(target.homes["pytorch"])])
    return found is not None and found >= WITHOUT_TORCHSCRIPT


def _check_torchscript(model: Model, file: Path) -> None:
    own = [model.path / INSTALLED, *(search_path(model.path) if is_packaged(model.path) else ())]
    # Until they are installed, another rule speaks for the model's requirements.
    is_pending = (model.path / REQUIREMENTS).is_file() and not own[0].exists()
    if _lacks_torchscript(model.target, own) and not is_pending:
        cause = (
            "it is TorchScript, which PyTorch 2.16 and later cannot load, and that is installed."
        )
        fix = (
            f"Put the line torch<2.16 in {model.name}/{REQUIREMENTS}, or pip install 'torch<2.16'."
        )
        model.error(file, cause, fix)


def _check_ours(model: Model) -> None:
    """What backends/pytorch refuses, and NVIDIA's compiled one takes."""
    shares = (model.parameter("ENABLE_WEIGHT_SHARING") or "").lower() in ("1", "true", "on")
    if shares and any(group.count > 1 for group in model.config.instance_group):
        cause = "ENABLE_WEIGHT_SHARING cannot work here, where each instance is a process."
        model.error(("parameters", "ENABLE_WEIGHT_SHARING"), cause, "Remove it.")
    if model.parameter(ENVIRONMENT) is not None:
        fix = "Remove it, and list any packages in requirements.txt."
        model.error(("parameters", ENVIRONMENT), f"{ENVIRONMENT} is for Python models.", fix)
    for side in ("input", "output"):
        if not getattr(model.config, side):
            cause = f"it declares no {side}, and a PyTorch file cannot say which it has."
            model.error((), cause, "Declare the inputs and outputs in config.pbtxt.")
            return


class PyTorch(Backend):
    def main_file(self, model: Model, artifact: Path) -> Path:
        """Triton fills in model.pt, where a config with no file name may mean another."""
        if ("default_model_filename",) in model.lines:
            return artifact
        code = ["model.py"] if model.config.runtime == "model.py" else []
        files = map(artifact.with_name, (*code, artifact.name, "model.pt2"))
        return next(filter(Path.exists, files), artifact)

    def needs_own_packages(self, target: Target) -> bool:
        return _lacks_torchscript(target)

    def check(self, model: Model) -> None:
        model.doubt = "only PyTorch can tell whether it fits its config"
        self.check_libraries(model)
        if model.runs_in_stub:
            _check_ours(model)
        for file in model.artifacts:
            if _holds(file, SCRIPT_SIGN):
                _check_torchscript(model, file)
            elif file.suffix != ".py" and not _holds(file, *PROGRAM_SIGNS):
                cause = "it is neither TorchScript nor a torch.export archive."
                fix = (
                    'Use torch.jit.save, or put its class in model.py and add runtime: "model.py".'
                )
                model.error(file, cause, fix, certain=model.runs_in_stub)


BACKEND = PyTorch(
    "pytorch",
    [Artifact("model.pt", "pytorch_libtorch")],
    newer_platforms=["torch_aoti"],
    nickname="torch",
    needs_regular_file=True,
    uses_stub="ours",
    package="triton-torch-backend",
    engines=[TORCH],
    cuda_package="triton-torch-backend-cuda",
    extra="torch",
    parameters=dict.fromkeys(SWITCHES, BOOLEAN) | dict.fromkeys(COUNTS, THREADS),
    runs_model_code=True,
)
