"""Triton over gRPC."""

import asyncio
import json
import re
import struct
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import grpc
from psutil import Process

from triton_runtime.base.protocol import messages
from triton_runtime.base.text import Json
from triton_runtime.client.grpc import OPTIONS, SERVICE, key_metadata
from triton_runtime.client.http import authority
from triton_runtime.gateway.failures import ApiError
from triton_runtime.host.launch import find_server
from triton_runtime.host.ports import Endpoint
from triton_runtime.host.processes import is_alive
from triton_runtime.serving.live.health import first_line

Inputs = Mapping[str, str | bool | Sequence[str | bytes]]
Outputs = dict[str, Sequence[Any]]
"""Each tensor's elements, flat."""

FORMATS = {"FP16": "e", "FP32": "f", "FP64": "d", "UINT32": "I", "INT32": "i", "INT64": "q"}
CHANNEL = [
    *OPTIONS,
    ("grpc.max_receive_message_length", -1),
    # Triton may be restarting, and the default back-off grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
STATUSES = {"INVALID_ARGUMENT": 400, "NOT_FOUND": 404, "UNAVAILABLE": 503}
# An error in a stream has only words. Asked for its status too, Triton 2.51 loses later streams.
STREAM_CODES = {
    "INVALID_ARGUMENT": r"^bad request: ",
    "UNAVAILABLE": r"Try again\.$|unknown model|not ready|not healthy|is stopped",
}
TOO_LONG = re.compile(r"[^\n]*maximum (model|context) length[^\n]*")


def _failure(code: str, cause: str) -> ApiError:
    # NVIDIA's backend reports this as an internal error, inside a traceback.
    if too_long := TOO_LONG.search(cause):
        return ApiError(400, too_long[0], code="context_length_exceeded")
    return ApiError(STATUSES.get(code, 500), f"{first_line(cause)}.")


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise _failure(error.code().name, error.details() or "Triton failed") from None


class Call(NamedTuple):
    model: str
    inputs: Inputs
    shape: Sequence[int] = (1,)
    """Of every input."""
    outputs: Sequence[str] = ()
    options: Json | None = None


def _request(call: Call) -> Any:
    request = messages("service_pb2").ModelInferRequest(model_name=call.model)
    if call.options:
        request.parameters["options"].string_param = json.dumps(call.options)
    for name, value in call.inputs.items():
        tensor = request.inputs.add(name=name, shape=call.shape)
        if isinstance(value, bool):
            tensor.datatype = "BOOL"
            tensor.contents.bool_contents.append(value)
        else:
            tensor.datatype = "BYTES"
            texts = [value] if isinstance(value, str) else value
            raws = (t if isinstance(t, bytes) else t.encode(errors="replace") for t in texts)
            tensor.contents.bytes_contents.extend(raws)
    for name in call.outputs:
        request.outputs.add(name=name)
    return request


def _elements(datatype: str, raw: bytes) -> Sequence[Any]:
    if code := FORMATS.get(datatype):
        return struct.unpack(f"<{len(raw) // struct.calcsize(code)}{code}", raw)
    texts, position = [], 0
    while datatype == "BYTES" and position < len(raw):
        end = position + 4 + int.from_bytes(raw[position : position + 4], "little")
        texts.append(raw[position + 4 : end].decode(errors="replace"))
        position = end
    return texts


def _outputs(response: Any) -> Outputs:
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {tensor.name: _elements(tensor.datatype, raw) for tensor, raw in pairs}


class Upstream(Protocol):
    """One Triton or several. Each call raises ApiError if it fails."""

    async def loaded(self) -> list[str]: ...
    async def config(self, model: str) -> Any: ...
    async def version(self, model: str) -> int:
        """The one that answers a request which names none."""

    def server(self, model: str) -> Process | None:
        """A Triton that has the model, if we can see its process. This may block."""

    async def infer(self, call: Call) -> Outputs: ...
    def stream(self, model: str, inputs: Inputs, cleanup: ExitStack) -> AsyncIterator[Outputs]: ...


class Triton:
    """Make it inside the event loop."""

    def __init__(self, endpoint: Endpoint, keys: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._process: Process | None = None
        self._channel = grpc.aio.insecure_channel(authority(endpoint.host, endpoint.port), CHANNEL)
        self._keys = key_metadata(keys)
        self._service = messages("service_pb2")

    async def _call(self, method: str, request: Any) -> Any:
        call = self._channel.unary_unary(f"{SERVICE}/{method}")
        with _explaining():
            reply = await call(request.SerializeToString(), metadata=self._keys)
        return getattr(self._service, f"{method}Response").FromString(reply)

    async def loaded(self) -> list[str]:
        request = self._service.RepositoryIndexRequest(ready=True)
        index = await self._call("RepositoryIndex", request)
        return sorted({model.name for model in index.models})

    async def config(self, model: str) -> Any:
        reply = await self._call("ModelConfig", self._service.ModelConfigRequest(name=model))
        return reply.config

    async def version(self, model: str) -> int:
        metadata = await self._call("ModelMetadata", self._service.ModelMetadataRequest(name=model))
        return max(map(int, metadata.versions), default=1)

    def server(self, model: str) -> Process | None:
        if not (self._process and is_alive(self._process)):
            self._process = find_server(self._endpoint)
        return self._process

    async def infer(self, call: Call) -> Outputs:
        # It runs on if the client leaves, because cancelling one can crash Triton 2.51.
        return _outputs(await asyncio.shield(self._call("ModelInfer", _request(call))))

    async def stream(
        self, model: str, inputs: Inputs, cleanup: ExitStack
    ) -> AsyncIterator[Outputs]:
        """A stream of its own for each request, since cancelling takes a whole stream."""
        opening = self._channel.stream_stream(f"{SERVICE}/ModelStreamInfer")
        call = opening(metadata=self._keys)
        cleanup.callback(call.cancel)
        cause = ""
        with _explaining():
            await call.write(_request(Call(model, inputs)).SerializeToString())
            await call.done_writing()
            while (raw := await call.read()) is not grpc.aio.EOF:
                reply = self._service.ModelStreamInferResponse.FromString(raw)
                cause = cause or reply.error_message
                if reply.infer_response.outputs:
                    yield _outputs(reply.infer_response)
        if cause:
            codes = (code for code, words in STREAM_CODES.items() if re.search(words, cause))
            raise _failure(next(codes, "INTERNAL"), cause.removeprefix("bad request: "))
