"""Calls to Triton over gRPC."""

import array
import asyncio
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import grpc

from triton_runtime.base.protocol import messages
from triton_runtime.client.grpc import OPTIONS, SERVICE, key_metadata
from triton_runtime.client.http import authority
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.lanes import unattended
from triton_runtime.gateway.upstream import Call, Outputs
from triton_runtime.host.ports import Endpoint

FORMATS = {"FP16": "e", "FP64": "d", "UINT32": "I", "INT32": "i", "INT64": "q"}
CHANNEL = [
    *OPTIONS,
    ("grpc.max_receive_message_length", -1),
    # Triton may be restarting, and the default back-off grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
STATUSES = {"INVALID_ARGUMENT": 400, "NOT_FOUND": 404, "UNAVAILABLE": 503}


class TritonSays(ApiError):
    """In Triton's own words, which have yet to be explained."""


def _request(call: Call) -> Any:
    request = messages("service_pb2").ModelInferRequest(model_name=call.model)
    if call.options:
        request.parameters["options"].string_param = json.dumps(call.options)
    for name, texts in call.inputs.items():
        tensor = request.inputs.add(name=name, datatype="BYTES", shape=call.shape)
        raws = (t if isinstance(t, bytes) else t.encode(errors="replace") for t in texts)
        tensor.contents.bytes_contents.extend(raws)
    for name in call.outputs:
        request.outputs.add(name=name)
    return request


def _elements(datatype: str, raw: bytes) -> Sequence[Any]:
    if datatype == "FP32":
        return array.array("f", raw)  # A vector that goes out as base64 is then never unpacked.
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


class OverGrpc:
    """Make it inside the event loop."""

    def __init__(self, endpoint: Endpoint, keys: Mapping[str, str]) -> None:
        self.channel = grpc.aio.insecure_channel(authority(endpoint.host, endpoint.port), CHANNEL)
        self._keys, self._service = key_metadata(keys), messages("service_pb2")

    async def _call(self, method: str, request: Any, headers: Mapping[str, str]) -> Any:
        call = self.channel.unary_unary(f"{SERVICE}/{method}")
        try:
            metadata = [*self._keys, *headers.items()]
            reply = await call(request.SerializeToString(), metadata=metadata)
        except grpc.RpcError as error:
            status = STATUSES.get(error.code().name, 500)
            raise TritonSays(status, error.details() or "Triton failed") from None
        return getattr(self._service, f"{method}Response").FromString(reply)

    async def ask(self, method: str, **fields: object) -> Any:
        """It runs on if the client leaves, because cancelling a call can crash Triton 2.51."""
        request = getattr(self._service, f"{method}Request")(**fields)
        return await asyncio.shield(unattended(self._call(method, request, {})))

    async def infer(self, call: Call, headers: Mapping[str, str]) -> Outputs:
        """Only for a lane, which never cancels it."""
        return _outputs(await self._call("ModelInfer", _request(call), headers))
