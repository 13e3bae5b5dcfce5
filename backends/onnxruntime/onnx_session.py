"""An ONNX Runtime session, with the options of NVIDIA's backend and good defaults."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import onnx_bfloat16
import onnxruntime
from onnx_host import server_options, usable_cores
from onnx_signature import Config, ConfigError, Signature, bfloat16_names, whole_number

Choice = TypeVar("Choice")

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
LEVEL = onnxruntime.GraphOptimizationLevel
LEVELS = {-1: LEVEL.ORT_ENABLE_BASIC, 1: LEVEL.ORT_ENABLE_EXTENDED, 2: LEVEL.ORT_DISABLE_ALL}
MODES = {"0": onnxruntime.ExecutionMode.ORT_SEQUENTIAL, "1": onnxruntime.ExecutionMode.ORT_PARALLEL}
BOOLEANS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
THREADS = ("intra_op_thread_count", "inter_op_thread_count")
MAX_THREADS = 1024
SHRINKAGE = "memory.enable_memory_arena_shrinkage"
# Parameters from before the `cuda` accelerator, with the names for their numbers.
CUDA_PARAMETERS = {
    "arena_extend_strategy": {"0": "kNextPowerOfTwo", "1": "kSameAsRequested"},
    "cudnn_conv_algo_search": {"0": "EXHAUSTIVE", "1": "HEURISTIC", "2": "DEFAULT"},
    "do_copy_in_default_stream": {"true": "1", "false": "0"},
    "gpu_mem_limit": {},
}


@dataclass(frozen=True)
class Instance:
    version_directory: str
    config: Config
    device: int | None
    """The GPU that Triton gave it."""
    warn: Callable[[str], None]


@dataclass(frozen=True)
class Session:
    runtime: Any
    run_options: Any
    graph: Signature
    checks_joined_runs: bool


def _path(text: str) -> Path:
    """Through bytes, because the stub's file system encoding is ASCII, whatever the locale."""
    return Path(os.fsdecode(text.encode()))


def _model_file(version_directory: str, config: Config) -> str:
    path = _path(f"{version_directory}/{config.get('default_model_filename') or 'model.onnx'}")
    if path.is_dir():
        path /= "model.onnx"
    text = bytes(path).decode()
    if not path.is_file():
        raise ConfigError(f"{text} is missing. Add it, or set default_model_filename.")
    return text


def _base_options(config: Config) -> Any:
    options = onnxruntime.SessionOptions()
    for library in config.get("model_operations", {}).get("op_library_filename", []):
        options.register_custom_ops_library(library)
    return options


def open_for_reading(version_directory: str, config: Config) -> Any:
    options = _base_options(config)
    options.graph_optimization_level = LEVEL.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(_model_file(version_directory, config), options, [CPU])


def _take(
    parameters: dict[str, str], name: str, choices: Mapping[str, Choice], default: str
) -> Choice:
    text = parameters.pop(name, default)
    if text.lower() not in choices:
        raise ConfigError(f"the parameter {name} is {text!r}. Use one of: {', '.join(choices)}.")
    return choices[text.lower()]


def _session_options(config: Config, parameters: dict[str, str]) -> Any:
    """Removes the parameters that it uses."""
    options, flags = _base_options(config), server_options()
    if BOOLEANS.get(flags.get("enable-global-threadpool", "").lower()):
        raise ConfigError("enable-global-threadpool needs one process for all models. Remove it.")
    intra, inter = (
        whole_number(f"the parameter {name}", parameters.pop(name, flags.get(name, "0")))
        for name in THREADS
    )
    if max(intra, inter) > MAX_THREADS:
        raise ConfigError(f"{THREADS[inter > intra]} is over {MAX_THREADS}. Use 0 for automatic.")
    groups = config["instance_group"]
    instances = sum(group["count"] * max(len(group["gpus"]), 1) for group in groups)
    share = max(usable_cores() // max(instances, 1), 1)
    options.intra_op_num_threads, options.inter_op_num_threads = intra or share, inter or share
    options.execution_mode = _take(parameters, "execution_mode", MODES, "0")
    options.enable_cpu_mem_arena = _take(parameters, "enable_mem_arena", BOOLEANS, "1")
    options.enable_mem_pattern = _take(parameters, "enable_mem_pattern", BOOLEANS, "1")
    level = config["optimization"].get("graph", {}).get("level", 0)
    options.graph_optimization_level = LEVELS.get(level, LEVEL.ORT_ENABLE_ALL)
    # Threads that spin between runs take the cores from Triton and from the next step.
    entries = {"session.force_spinning_stop": "1"}
    for name in [name for name in parameters if name.startswith("session.")]:
        text = parameters.pop(name)
        entries[name] = {"true": "1", "false": "0"}.get(text.lower(), text)
    for name, text in entries.items():
        options.add_session_config_entry(name, text)
    return options


def _asks_for_gpu(version_directory: str) -> bool:
    """On a host with a GPU, Triton also gives it to a model whose config names no kind."""
    file = _path(version_directory).with_name("config.pbtxt")
    text = re.sub(rb"#.*", b"", file.read_bytes()) if file.is_file() else b""
    return bool(re.search(rb"\bKIND_GPU\b|\bgpus\s*:", text))


def _providers(instance: Instance, parameters: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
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
    if _asks_for_gpu(instance.version_directory):
        raise ConfigError(f"the config asks for KIND_GPU, and this backend has no CUDA. {fix}")
    instance.warn(f"it runs on the CPU, as this backend has no CUDA. {fix}")
    return [(CPU, {})]


def open_session(instance: Instance) -> Session:
    config = instance.config
    parameters = {n: found["string_value"].strip() for n, found in config["parameters"].items()}
    options, providers = _session_options(config, parameters), _providers(instance, parameters)
    run_options = onnxruntime.RunOptions()
    if arenas := parameters.pop(SHRINKAGE, ""):
        if not re.fullmatch(r"((cpu|gpu):\d+;?)+", arenas):
            raise ConfigError(f"the parameter {SHRINKAGE} is {arenas!r}. Use cpu:0 or cpu:0;gpu:0.")
        run_options.add_run_config_entry(SHRINKAGE, arenas)
    checks_joined_runs = _take(parameters, "check_joined_runs", BOOLEANS, "0")
    for name in parameters:
        instance.warn(f"the parameter {name} has no effect, here or in NVIDIA's backend.")

    file = _model_file(instance.version_directory, config)
    problem = f"CUDA cannot run it on GPU {instance.device}"
    try:
        runtime = onnxruntime.InferenceSession(file, options, providers, enable_fallback=0)
    except RuntimeError as error:
        if len(providers) == 1:
            raise
        raise ConfigError(f"{problem}: {error}. Check the driver, or use KIND_CPU.") from None
    # When a provider cannot be loaded, ONNX Runtime only logs it.
    if runtime.get_providers()[0] != providers[0][0]:
        raise ConfigError(f"{problem}. The reason is above. Check the driver, or use KIND_CPU.")
    graph = Signature.of(runtime)
    if (inputs := bfloat16_names(graph.inputs | graph.defaults)) or bfloat16_names(graph.outputs):
        runtime = onnx_bfloat16.Runtime(runtime, inputs)
    return Session(runtime, run_options, graph, checks_joined_runs)
