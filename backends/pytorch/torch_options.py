"""The parameters of NVIDIA's PyTorch backend, and the instance's device."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from triton_backend.config import ConfigError, Parameters
from triton_backend.host import remove_openmp_mark
from triton_backend.instance import Instance

COMPILE = "TORCH_COMPILE_OPTIONAL_PARAMETERS"
# Left as PyTorch has them, unless the config says.
JIT_SWITCHES = {
    "ENABLE_JIT_EXECUTOR": "_jit_set_profiling_executor",
    "ENABLE_JIT_PROFILING": "_jit_set_profiling_mode",
    "ENABLE_TENSOR_FUSER": "_jit_set_texpr_fuser_enabled",
}
NVIDIAS = "use NVIDIA's triton-pytorch-backend"


def _device(instance: Instance) -> Any:
    """None leaves the model where it was saved."""
    if instance.kind == "MODEL":
        return None if torch.cuda.is_available() else torch.device("cpu")
    if instance.device is not None and torch.cuda.is_available():
        torch.cuda.set_device(instance.device)
        return torch.device("cuda", instance.device)
    if instance.device is not None and torch.version.cuda:
        instance.give_up_gpu("PyTorch cannot start CUDA", "Check the driver, or use KIND_CPU.")
    elif instance.device is not None:
        fix = "Install triton-torch-backend-cuda, or use KIND_CPU."
        instance.give_up_gpu("this PyTorch has no CUDA", fix)
    return torch.device("cpu")


def _set_threads(instance: Instance, parameters: Parameters) -> None:
    """NVIDIA's compiled runtime has the first name of each pair, and its Python one the second."""
    intra = max(map(parameters.threads, ("INTRA_OP_THREAD_COUNT", "NUM_THREADS")))
    inter = max(map(parameters.threads, ("INTER_OP_THREAD_COUNT", "NUM_INTEROP_THREADS")))
    torch.set_num_threads(intra or instance.cores)
    torch.set_num_interop_threads(inter or instance.cores)
    remove_openmp_mark()


def _compilation(text: str, device: Any) -> dict[str, Any] | None:
    """torch.compile waits for the first call, so a small function shows now whether it can work."""
    try:
        options = dict(json.loads(text))
        if options.get("disable"):
            return None
        torch.compile(lambda x: x + 1, **options)(torch.ones(1, device=device))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(f"the parameter {COMPILE} cannot be used: {cause}. Remove it.") from None
    return options


def _refuse_the_impossible(instance: Instance, parameters: Parameters) -> None:
    shares = parameters.is_on("ENABLE_WEIGHT_SHARING")
    if shares and any(group["count"] > 1 for group in instance.config["instance_group"]):
        cause = "ENABLE_WEIGHT_SHARING cannot work here, where each instance is a process."
        raise ConfigError(f"{cause} Remove it, or {NVIDIAS}.")
    if "EXECUTION_ENV_PATH" in parameters:
        cause = "EXECUTION_ENV_PATH is for Python models."
        raise ConfigError(f"{cause} Remove it, and list any packages in requirements.txt.")
    accelerators = instance.config.get("optimization", {}).get("execution_accelerators", {})
    if accelerators.get("cpu_execution_accelerator") or accelerators.get(
        "gpu_execution_accelerator"
    ):
        raise ConfigError("PyTorch has no execution_accelerators. Remove them.")


@dataclass(frozen=True)
class Options:
    device: Any
    is_optimized: bool
    uses_inference_mode: bool
    cleans_cache: bool
    compilation: dict[str, Any] | None
    """The arguments for torch.compile, if the config asks for it."""

    @classmethod
    def apply(cls, instance: Instance) -> "Options":
        """Those that hold for the whole process take effect at once."""
        parameters, device = Parameters.of(instance.config), _device(instance)
        _refuse_the_impossible(instance, parameters)
        _set_threads(instance, parameters)
        torch.backends.cudnn.enabled = not parameters.is_on("DISABLE_CUDNN")
        for name in JIT_SWITCHES.keys() & parameters.keys():
            getattr(torch._C, JIT_SWITCHES[name])(parameters.is_on(name))
        options = cls(
            device,
            not parameters.is_on("DISABLE_OPTIMIZED_EXECUTION"),
            parameters.is_on("INFERENCE_MODE", True),
            any([*map(parameters.is_on, ("ENABLE_CACHE_CLEANING", "CACHE_CLEANING_ENABLED"))]),
            _compilation(parameters.pop(COMPILE), device) if COMPILE in parameters else None,
        )
        instance.warn_of_unused(parameters)
        return options

    @contextmanager
    def running(self) -> Iterator[None]:
        without_gradients = torch.inference_mode if self.uses_inference_mode else torch.no_grad
        with without_gradients(), torch.jit.optimized_execution(self.is_optimized):
            yield
        if self.cleans_cache:
            torch.cuda.empty_cache()
