"""Run by the packaged engine's Python: all that we call of vLLM, as far as it goes with no GPU.

vllm_names.py BACKEND WEIGHTS MODEL_JSON...
"""

import dataclasses
import importlib
import inspect
import json
import sys
from pathlib import Path

from vllm import AsyncEngineArgs, PoolingParams, envs
from vllm.config import ModelConfig
from vllm.exceptions import VLLMServerError, VLLMValidationError
from vllm.logprobs import Logprob
from vllm.lora.request import LoRARequest
from vllm.model_executor.models import ModelRegistry
from vllm.outputs import CompletionOutput, PoolingOutput, RequestOutput
from vllm.platforms.cuda import CudaPlatform
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.engine.async_llm import AsyncLLM

backend, weights, *examples = sys.argv[1:]
sys.path.insert(0, backend)
ours, child = map(importlib.import_module, ("vllm_engine", "vllm_child"))


def has(kind, names):
    return set(names.split()) <= set(inspect.signature(kind).parameters)


# Its own kernels, and CUTLASS, which is found through a .pth file.
for module in ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn", "cutlass", "xgrammar"):
    importlib.import_module(module)
assert "Gemma4ForConditionalGeneration" in ModelRegistry.get_supported_archs()

for file in examples:
    AsyncEngineArgs(**json.loads(Path(file).read_bytes()), enable_lora=False)
assert {field.name for field in dataclasses.fields(AsyncEngineArgs)}.isdisjoint(ours.OLD_ARGUMENTS)
fitted = {"tensor_parallel_size": 1, "max_model_len": -1, "gpu_memory_utilization": 0.5}
arguments = AsyncEngineArgs(model=weights, **fitted)
ours.avoid_nvcc(arguments, 10)
assert {arguments.attention_backend, "TRITON_MLA"} <= AttentionBackendEnum.__members__.keys()
assert arguments.create_model_config().is_multimodal_model is False
variables = {*ours.FLASHINFER_SWITCHES, *child.DEFAULTS, "VLLM_RPC_BASE_PATH"}
assert {name for name in variables if name.startswith("VLLM_")} <= envs.environment_variables.keys()

engine = ours.Engine.__new__(ours.Engine)
engine._adapters, engine._cap = {"poet": LoRARequest("poet", 1, weights)}, 9
given = {"temperature": "0.5", "logit_bias": {"1": 2}, "lora_name": "poet", "stop": ["a"]}
given |= {"skip_special_tokens": False, "spaces_between_special_tokens": False, "logprobs": 1}
given |= dict.fromkeys(("n", "seed", "top_k", "top_p", "min_p", "min_tokens"), 1)
given |= dict.fromkeys(("presence_penalty", "frequency_penalty", "repetition_penalty"), 1)
sampling, adapter = engine._sampling(given | {"structured_outputs": '{"json": {"type": "object"}}'})
assert (sampling.temperature, sampling.max_tokens, adapter.lora_path) == (0.5, 9, weights)
PoolingParams(task="embed", dimensions=2)
assert ours.is_clients(VLLMValidationError("too long"))
assert not ours.is_clients(VLLMServerError())

inspect.signature(AsyncLLM.from_engine_args).bind(arguments)
inspect.signature(AsyncLLM.generate).bind(None, {}, sampling, "1", lora_request=None)
inspect.signature(AsyncLLM.encode).bind(None, {}, None, "1")
assert all(hasattr(AsyncLLM, name) for name in ("errored", "get_supported_tasks", "shutdown"))
assert "self.model_config" in inspect.getsource(AsyncLLM.__init__)
assert hasattr(ModelConfig, "use_mla")
assert (CudaPlatform.device_type, callable(CudaPlatform.get_device_capability)) == ("cuda", True)
assert has(CompletionOutput, "index text token_ids logprobs cumulative_logprob finish_reason")
assert has(RequestOutput, "outputs prompt_token_ids finished")
assert has(Logprob, "logprob rank decoded_token")
assert has(PoolingOutput, "data")
