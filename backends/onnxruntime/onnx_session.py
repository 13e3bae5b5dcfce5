"""An ONNX Runtime session, with the options of NVIDIA's backend and good defaults."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_bfloat16
import onnx_paired
import onnxruntime
from onnx_locale import with_any_locale
from onnx_resident import run_bound
from onnx_signature import Signature, bfloat16_names

from triton_backend.config import BOOLEANS, ConfigError, Parameters
from triton_backend.host import server_options
from triton_backend.instance import Instance
from triton_backend.resident import RunResident

FILE = "model.onnx"
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
LEVEL = onnxruntime.GraphOptimizationLevel
LEVELS = {-1: LEVEL.ORT_ENABLE_BASIC, 1: LEVEL.ORT_ENABLE_EXTENDED, 2: LEVEL.ORT_DISABLE_ALL}
MODES = {"0": onnxruntime.ExecutionMode.ORT_SEQUENTIAL, "1": onnxruntime.ExecutionMode.ORT_PARALLEL}
THREADS = ("intra_op_thread_count", "inter_op_thread_count")
SHRINKAGE = "memory.enable_memory_arena_shrinkage"
# Parameters from before the `cuda` accelerator, with the names for their numbers.
CUDA_PARAMETERS = {
    "arena_extend_strategy": {"0": "kNextPowerOfTwo", "1": "kSameAsRequested"},
    "cudnn_conv_algo_search": {"0": "EXHAUSTIVE", "1": "HEURISTIC", "2": "DEFAULT"},
    "do_copy_in_default_stream": {"true": "1", "false": "0"},
    "gpu_mem_limit": {},
}


@dataclass(frozen=True)
class Session:
    runtime: Any
    run_options: Any
    graph: Signature
    checks_joined_runs: bool
    run_resident: RunResident | None

    @property
    def runs_in_pairs(self) -> bool:
        return isinstance(self.runtime, onnx_paired.Runtime)


def _libraries(instance: Instance) -> list[str]:
    return list(instance.config.get("model_operations", {}).get("op_library_filename", []))


def _base_options(instance: Instance) -> Any:
    options = onnxruntime.SessionOptions()
    for name in _libraries(instance):
        options.register_custom_ops_library(instance.library(name))
    return options


def _open(instance: Instance, options: Any, providers: list[Any]) -> Any:
    file = instance.file(FILE)
    return with_any_locale(
        lambda: onnxruntime.InferenceSession(file, options, providers, enable_fallback=0)
    )


def open_for_reading(instance: Instance) -> Any:
    options = _base_options(instance)
    options.graph_optimization_level = LEVEL.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    return _open(instance, options, [CPU])


def _session_options(instance: Instance, parameters: Parameters) -> Any:
    options, flags = _base_options(instance), server_options("onnxruntime")
    if BOOLEANS.get(flags.get("enable-global-threadpool", "").lower()):
        raise ConfigError("enable-global-threadpool needs one process for all models. Remove it.")
    options.intra_op_num_threads, options.inter_op_num_threads = (
        parameters.threads(name, flags.get(name, "0")) or instance.cores for name in THREADS
    )
    options.execution_mode = parameters.choice("execution_mode", MODES, "0")
    options.enable_cpu_mem_arena = parameters.is_on("enable_mem_arena", True)
    options.enable_mem_pattern = parameters.is_on("enable_mem_pattern", True)
    level = instance.config["optimization"].get("graph", {}).get("level", 0)
    options.graph_optimization_level = LEVELS.get(level, LEVEL.ORT_ENABLE_ALL)
    # Threads that spin between runs take the cores from Triton and from the next step.
    entries = {"session.force_spinning_stop": "1"}
    for name in [name for name in parameters if name.startswith("session.")]:
        text = parameters.pop(name)
        entries[name] = {"true": "1", "false": "0"}.get(text.lower(), text)
    for name, text in entries.items():
        options.add_session_config_entry(name, text)
    return options


def _providers(instance: Instance, parameters: Parameters) -> list[tuple[str, dict[str, str]]]:
    accelerators = instance.config["optimization"].get("execution_accelerators", {})
    cuda = {
        name: names.get(text.lower(), text)
        for name, names in CUDA_PARAMETERS.items()
        if (text := parameters.pop(name, ""))
    }
    # As in NVIDIA's backend, those for a GPU don't concern an instance on the CPU.
    for side in ("cpu",) if instance.device is None else ("cpu", "gpu"):
        for accelerator in accelerators.get(f"{side}_execution_accelerator", []):
            if (side, accelerator["name"]) != ("gpu", "cuda"):
                raise ConfigError(
                    f"this backend has no {accelerator['name']} accelerator. Remove it from "
                    f"{side}_execution_accelerator, or use triton-onnxruntime-backend-nvidia."
                )
            cuda |= accelerator.get("parameters", {})
    if instance.device is None:
        return [(CPU, {})]
    if CUDA in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()  # The provider opens cuDNN by its name alone.
        return [(CUDA, cuda | {"device_id": str(instance.device)}), (CPU, {})]
    fix = "Install triton-onnxruntime-backend-cuda, or use KIND_CPU."
    instance.give_up_gpu("this backend has no CUDA", fix)
    return [(CPU, {})]


def _can_pair(instance: Instance, options: Any, graph: Signature) -> bool:
    """A library's operators may not expect it, and text that cannot be decoded would abort."""
    has_text = any(tensor.data_type == "TYPE_STRING" for tensor in graph.outputs.values())
    is_sequential = options.execution_mode == MODES["0"]
    return (
        is_sequential
        and options.intra_op_num_threads > 1
        and not (has_text or _libraries(instance))
    )


def open_session(instance: Instance) -> Session:
    parameters = Parameters.of(instance.config)
    options, providers = _session_options(instance, parameters), _providers(instance, parameters)
    run_options = onnxruntime.RunOptions()
    if arenas := parameters.pop(SHRINKAGE, ""):
        if not re.fullmatch(r"((cpu|gpu):\d+;?)+", arenas):
            raise ConfigError(f"the parameter {SHRINKAGE} is {arenas!r}. Use cpu:0 or cpu:0;gpu:0.")
        if "gpu" in arenas and len(providers) == 1:
            raise ConfigError(f"the parameter {SHRINKAGE} is {arenas!r} on a CPU. Use cpu:0.")
        run_options.add_run_config_entry(SHRINKAGE, arenas)
    # If the config gives no batch size, taking the first dimension for a batch was our guess.
    is_guessed = not instance.config_file_has(rb"\bmax_batch_size\s*:\s*[1-9]")
    checks_joined_runs = parameters.is_on("check_joined_runs", is_guessed)
    instance.warn_of_unused(parameters)
    problem = f"CUDA cannot run it on GPU {instance.device}"
    try:
        runtime = _open(instance, options, providers)
    except RuntimeError as error:
        if len(providers) == 1:
            raise
        raise ConfigError(f"{problem}: {error}. Check the driver, or use KIND_CPU.") from None
    # When a provider cannot be loaded, ONNX Runtime only logs it.
    if runtime.get_providers()[0] != providers[0][0]:
        raise ConfigError(f"{problem}. The reason is above. Check the driver, or use KIND_CPU.")
    graph, gpu = Signature.of(runtime), instance.device if len(providers) > 1 else None
    resident = None if gpu is None else partial(run_bound, runtime, run_options, ("cuda", gpu))
    if (inputs := bfloat16_names(graph.inputs | graph.defaults)) or bfloat16_names(graph.outputs):
        runtime = onnx_bfloat16.Runtime(runtime, inputs)
    elif gpu is None and _can_pair(instance, options, graph):
        runtime = onnx_paired.Runtime(runtime)
    return Session(runtime, run_options, graph, checks_joined_runs, resident)
