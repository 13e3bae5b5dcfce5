"""A stand-in for vLLM. As a program, it is the Python that runs our real engine process on it.

A token is a word. It answers `say(TEXT)` with TEXT, `die()` by exiting, and anything else with
words up to its limit. It notes each request in $HOME/engine.jsonl.
"""

import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
import time
from array import array
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace as Fields

import msgspec

MAX_MODEL_LEN, SAMPLER = 200, "VLLM_USE_FLASHINFER_SAMPLER"
SPECIAL = r'<\|[\w"]+\|?>|<\w+\|>'


def note(**fields):
    with (Path.home() / "engine.jsonl").open("a") as file:
        print(json.dumps(fields, default=vars), file=file)


class VLLMClientError(Exception):
    pass


class SamplingParams(msgspec.Struct):
    n: int = 1
    max_tokens: int = 16
    temperature: float = 1.0
    top_k: int = 0
    seed: int | None = None
    stop: str | list[str] | None = None
    logprobs: int | None = None
    logit_bias: dict[int, float] | None = None
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    structured_outputs: object = None
    output_kind: object = None


@dataclass
class AsyncEngineArgs:
    model: str
    enable_lora: bool
    runner: str = "generate"
    max_model_len: int = MAX_MODEL_LEN
    gpu_memory_utilization: float = 0.9
    override_generation_config: dict | None = None
    tensor_parallel_size: int = 1
    distributed_executor_backend: str | None = None
    attention_backend: str | None = None
    attention_config = Fields(backend=None)

    def create_model_config(self):
        return Fields(use_mla=False)


class AsyncLLM:
    errored = False

    @classmethod
    def from_engine_args(cls, arguments):
        note(arguments=arguments, pid=os.getpid(), sampler=os.environ.get(SAMPLER, "1"))
        if seconds := float(os.environ.get("SCRIPTED_START_SECONDS", 0)):
            began = time.time()
            time.sleep(seconds)
            note(start=[began, time.time()])
        subprocess.Popen(["sleep", "999"])  # A worker.
        engine = cls()
        engine.task = "embed" if arguments.runner == "pooling" else "generate"
        engine.model_config = Fields(is_multimodal_model="seeing" in arguments.model)
        return engine

    async def get_supported_tasks(self):
        return (self.task,)

    def shutdown(self):
        pass

    async def encode(self, prompt, pooling, request_id):
        words = prompt.get("prompt_token_ids") or prompt["prompt"].split()
        vector = array("f", [len(words), 0.5, 0.25][: pooling.dimensions])
        yield Fields(outputs=Fields(data=vector), prompt_token_ids=words, finished=True)

    async def generate(self, prompt, sampling, request_id, lora_request):
        text = prompt["prompt"]
        note(prompt=text, sampling=msgspec.structs.asdict(sampling), lora=lora_request)
        images = prompt.get("multi_modal_data", {}).get("image", ())
        note(images=[image.size for image in images])
        note(corners=[image.getpixel((0, 0)) for image in images])
        if len(given := text.split()) > MAX_MODEL_LEN:
            raise VLLMClientError(
                f"The prompt is longer than the maximum model length of {MAX_MODEL_LEN}."
            )
        if "die()" in text:
            os._exit(1)
        scripts = re.findall(r"(?s)say\((.*?)\)", text)
        script = (
            re.findall(rf"{SPECIAL}|\s*(?:(?!{SPECIAL})\S){{1,6}}", scripts[-1])
            if scripts
            else None
        )
        count = min(len(script or ()) or sampling.max_tokens, sampling.max_tokens)
        try:
            for place in range(count):
                await asyncio.sleep(0 if script else 0.02)
                word = script[place] if script else f" w{place}"
                ranked = {7: (-2.0, 2, word), 8: (-1.0, 1, "best"), 9: (-3.0, 3, "third")}
                logprobs = {
                    token: Fields(logprob=logprob, rank=rank, decoded_token=decoded)
                    for token, (logprob, rank, decoded) in ranked.items()
                }
                reason = "stop" if script and count == len(script) else "length"
                for index in range(sampling.n):
                    choice = Fields(
                        index=index,
                        text=word,
                        token_ids=[7],
                        logprobs=None if sampling.logprobs is None else [logprobs],
                        cumulative_logprob=-2.0 * (place + 1),
                        finish_reason=reason if place + 1 == count else None,
                    )
                    is_last = (place + 1, index + 1) == (count, sampling.n)
                    yield Fields(outputs=[choice], prompt_token_ids=given, finished=is_last)
        except asyncio.CancelledError:
            note(cancelled=text)
            raise


PoolingParams = StructuredOutputsParams = Fields
# SCRIPTED_CAPABILITY makes it a GPU of that major compute capability.
CAPABILITY = Fields(major=int(os.environ.get("SCRIPTED_CAPABILITY", 0)))
current_platform = Fields(
    device_type="cuda" if CAPABILITY.major else "cpu", get_device_capability=lambda: CAPABILITY
)
RequestOutputKind = Fields(DELTA="delta")


def LoRARequest(name, number, path):
    return path


if __name__ == "__main__":
    this = Fields(**globals())
    for module in ("", ".lora.request", ".platforms", ".sampling_params", ".v1.engine.async_llm"):
        sys.modules[f"vllm{module}"] = this
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
