"""The engine's process. It runs on a Python that has vLLM, and ends when its socket closes."""

import asyncio
import base64
import dataclasses
import io
import json
import os
import runpy
import select
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache
from typing import Any

Json = dict[str, Any]

LINE_BYTES = 2**30
MAX_CHOICES = 128
SHUTDOWN_SECONDS = 5
# Those that tuned an earlier vLLM, and that a later one may lack.
OLD_ARGUMENTS = (
    *("calculate_kv_scales", "disable_cascade_attn", "disable_log_requests", "mamba_cache_mode"),
    *("logits_processor_pattern", "max_long_partial_prefills", "max_num_partial_prefills"),
    *("override_attention_dtype", "swap_space"),
)
FLASHINFER_SWITCHES = ("VLLM_USE_FLASHINFER_SAMPLER", "VLLM_ALLREDUCE_USE_FLASHINFER")
IMAGE_FORMATS, MAX_PIXELS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP"), 50_000_000
OWN_PARAMETERS = ("stream", "output_kind", "triton_enable_empty_final_response")


def meet_through_a_file() -> None:
    """Torch's rendezvous listens on every interface, even when its workers are all local."""
    with suppress(ImportError):
        from vllm.utils import network_utils

        def address(host: str, port: int) -> str:
            if host in ("127.0.0.1", "::1"):
                return f"file://{os.environ['VLLM_RPC_BASE_PATH']}/rendezvous-{port}"
            return str(network_utils.get_tcp_uri(host, port))

        network_utils.get_distributed_init_method = address


def _has_nvcc() -> bool:
    if home := os.environ.get("CUDA_HOME"):
        return bool(shutil.which(f"{home}/bin/nvcc"))
    return any(map(shutil.which, ("nvcc", "/usr/local/cuda/bin/nvcc")))


def avoid_nvcc(arguments: Any, capability: int) -> None:
    """FlashInfer compiles with it. vLLM prefers its attention where FlashAttention is second."""
    for name in FLASHINFER_SWITCHES:
        os.environ.setdefault(name, "0")
    is_chosen = arguments.attention_backend or arguments.attention_config.backend
    if (capability < 8 or capability == 10) and not is_chosen:
        is_latent = arguments.create_model_config().use_mla
        arguments.attention_backend = "TRITON_MLA" if is_latent else "TRITON_ATTN"


def is_clients(error: Exception) -> bool:
    """By name, because earlier releases have no such class, and raise ValueError."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"VLLMClientError", "ValueError", "TypeError"})


def _cause(error: BaseException) -> str:
    """Pydantic's own text starts with a count of errors."""
    if callable(listing := getattr(error, "errors", None)):
        return "; ".join(" ".join([*map(str, one["loc"]), one["msg"]]) for one in listing())
    return str(error) or repr(error.__cause__ or error)


def _logprobs(places: Any) -> list[Json] | None:
    """The chosen token is the first in each map."""
    if places is None:
        return None
    fields = ("logprob", "rank", "decoded_token")
    return [
        {
            str(token): {name: getattr(found, name) for name in fields}
            for token, found in one.items()
        }
        for one in places
    ]


class Engine:
    def __init__(self, arguments: Json, adapters: Json) -> None:
        from vllm import AsyncEngineArgs
        from vllm.lora.request import LoRARequest
        from vllm.platforms import current_platform
        from vllm.v1.engine.async_llm import AsyncLLM

        if not current_platform.device_type:
            raise RuntimeError("it finds no GPU. For a CPU, set TRITON_VLLM_PYTHON to such a build")
        dropped = set(OLD_ARGUMENTS) - {field.name for field in dataclasses.fields(AsyncEngineArgs)}
        known = AsyncEngineArgs(**{n: value for n, value in arguments.items() if n not in dropped})
        if current_platform.device_type == "cuda" and not _has_nvcc():
            avoid_nvcc(known, current_platform.get_device_capability().major)
        self.llm = AsyncLLM.from_engine_args(known)
        self._adapters = {
            name: LoRARequest(name, number, path)
            for number, (name, path) in enumerate(adapters.items(), 1)
        }
        # vLLM applies this cap only in its own server.
        caps = (
            (arguments.get("override_generation_config") or {}).get("max_new_tokens"),
            os.environ.get("TRITON_MAX_TOKENS", "").strip(),
        )
        self._cap = min((int(cap) for cap in caps if cap), default=None)

    def _sampling(self, given: Json) -> tuple[Any, Any]:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

        fields = {k: v for k, v in given.items() if k not in OWN_PARAMETERS and v is not None}
        adapter = fields.pop("lora_name", None)
        if adapter is not None and adapter not in self._adapters:
            raise ValueError(f"lora_name is {adapter!r}. Use one of {list(self._adapters)}.")
        if structure := fields.pop("structured_outputs", None):
            parsed = json.loads(structure) if isinstance(structure, str) else structure
            fields["structured_outputs"] = StructuredOutputsParams(**parsed)
        if "logit_bias" in fields:
            fields["logit_bias"] = {int(k): v for k, v in dict(fields["logit_bias"]).items()}
        for name, value in fields.items():
            # The generate routes of Triton 2.51 take no fraction unless it is quoted.
            if isinstance(value, str) and isinstance(getattr(SamplingParams(), name, None), float):
                fields[name] = float(value)
        if self._cap:
            fields["max_tokens"] = min(fields.get("max_tokens", 16), self._cap)
        _require_types(fields, SamplingParams)
        if fields.get("n", 1) > MAX_CHOICES:
            raise ValueError(f"n is over the limit of {MAX_CHOICES}.")
        kind = RequestOutputKind.DELTA
        return SamplingParams(**fields, output_kind=kind), self._adapters.get(adapter)

    async def _generate(self, request: Json) -> AsyncIterator[Json]:
        sampling, adapter = self._sampling(request["sampling"])
        prompt: Json = {"prompt": request["prompt"]}
        if request["images"] and not self.llm.model_config.is_multimodal_model:
            raise ValueError("this model takes no images.")
        if request["images"]:
            prompt["multi_modal_data"] = {"image": list(map(_image, request["images"]))}
        outputs = self.llm.generate(prompt, sampling, str(request["id"]), lora_request=adapter)
        async for output in outputs:
            choices = [
                {
                    "index": choice.index,
                    "text": choice.text,
                    "tokens": len(choice.token_ids),
                    "logprobs": _logprobs(choice.logprobs),
                    "cumulative_logprob": choice.cumulative_logprob,
                    "finish_reason": choice.finish_reason,
                }
                for choice in output.outputs
            ]
            yield _output(output, sampling.n, choices)

    async def _embed(self, request: Json) -> AsyncIterator[Json]:
        from vllm import PoolingParams

        given = request["embed"].get("input")
        is_tokens = isinstance(given, list) and all(type(one) is int and one >= 0 for one in given)
        if not (is_tokens or isinstance(given, str)):
            raise ValueError("embedding_request needs an input: text, or a list of token ids.")
        prompt = {"prompt" if isinstance(given, str) else "prompt_token_ids": given}
        (dimensions,) = (request["embed"].get("pooling_params") or {}).get("dimensions") or [None]
        pooling = PoolingParams(task="embed", dimensions=dimensions)
        async for output in self.llm.encode(prompt, pooling, str(request["id"])):
            vector = json.dumps(output.outputs.data.tolist())
            yield _output(output, 1, [{"index": 0, "text": vector, "tokens": 0}])

    async def answer(self, request: Json) -> AsyncIterator[Json]:
        task, work = ("embed", self._embed) if "embed" in request else ("generate", self._generate)
        try:
            # Asked for the wrong one, vLLM would crash.
            if task not in await self.llm.get_supported_tasks():
                raise ValueError(f"this model cannot {task}.")
            async for output in work(request):
                yield output
        except Exception as error:
            is_bad_request = is_clients(error)
            if not is_bad_request:
                traceback.print_exc()
            yield {"error": _cause(error), "is_bad_request": is_bad_request}


def _require_types(fields: Json, schema: type) -> None:
    """vLLM checks types only in its core, where a wrong one takes the engine down."""
    import msgspec

    types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    for name, value in fields.items():
        if name not in types or name.startswith("_") or name == "logits_processors":
            raise ValueError(f"{name} is not a sampling parameter.")
        try:
            if name != "structured_outputs":
                msgspec.msgpack.encode(msgspec.convert(value, types[name]))
        except (msgspec.ValidationError, OverflowError) as error:
            raise ValueError(f"{name}: {error}") from None


@cache
def _image_code() -> Json:
    """Load triton_backend/images.py, whose path the stub gives."""
    return runpy.run_path(sys.argv[2])


def _image(encoded: str) -> Any:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(base64.b64decode(encoded)), formats=IMAGE_FORMATS)
        if image.width * image.height <= MAX_PIXELS:
            return _image_code()["as_seen"](image)
    except (OSError, SyntaxError):
        raise ValueError("image is not a picture in base64.") from None
    except Image.DecompressionBombError:
        pass
    raise ValueError(f"an image has over {MAX_PIXELS:,} pixels. Shrink it.")


def _output(output: Any, count: int, choices: list[Json]) -> Json:
    prompt_tokens = len(output.prompt_token_ids or ())
    return {
        "prompt_tokens": prompt_tokens,
        "n": count,
        "choices": choices,
        "is_last": output.finished,
    }


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=LINE_BYTES)

    unsent: list[bytes] = []

    def flush() -> None:
        writer.write(b"".join(unsent))
        unsent.clear()

    def send(message: Json) -> None:
        """The tokens of one step go in one write, which wakes the backend once."""
        if not unsent:
            asyncio.get_running_loop().call_soon(flush)
        unsent.append(json.dumps(message).encode() + b"\n")

    try:
        engine = Engine(**json.loads(await reader.readline()))
    except Exception as error:
        traceback.print_exc()
        send({"error": _cause(error)})
        flush()
        await writer.drain()
        return
    send({})
    tasks: dict[int, asyncio.Task[None]] = {}

    async def run(request: Json) -> None:
        try:
            async for output in engine.answer(request):
                if engine.llm.errored:
                    return  # The backend ends every request when we do.
                send({"id": request["id"], **output})
        finally:
            del tasks[request["id"]]

    async def listen() -> None:
        while line := await reader.readline():
            message = json.loads(line)
            if "id" in message:
                tasks[message["id"]] = asyncio.create_task(run(message))
            elif task := tasks.get(message["cancel"]):
                task.cancel()

    listening = asyncio.create_task(listen())
    while not (listening.done() or engine.llm.errored):
        await asyncio.wait([listening], timeout=0.5)
    engine.llm.shutdown()


def _end_group() -> None:
    shutil.rmtree(os.environ["VLLM_RPC_BASE_PATH"], ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _end_after_hang_up(descriptor: int) -> None:
    """In a thread, since the event loop is blocked while the model loads."""
    watcher = select.poll()
    watcher.register(descriptor, select.POLLRDHUP)
    watcher.poll()
    time.sleep(SHUTDOWN_SECONDS)
    _end_group()


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    threading.Thread(target=_end_after_hang_up, args=[channel.fileno()], daemon=True).start()
    meet_through_a_file()
    try:
        asyncio.run(_serve(channel))
    finally:
        sys.stdout.flush()
        _end_group()


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":  # vLLM's workers import this file first.
    meet_through_a_file()
