"""Inference on a gRPC stream, which alone reaches decoupled models and takes every type."""

from dataclasses import dataclass

import grpc

from triton_runtime.base.protocol import messages
from triton_runtime.base.text import Json
from triton_runtime.client.grpc import OPTIONS, SERVICE
from triton_runtime.client.http import Client, Refused, TimedOut, Unanswered, authority
from triton_runtime.client.tensors import flat, pack, unpack

PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    float: "double_param",
    str: "string_param",
}


def _message(model: str, request: Json) -> bytes:
    message = messages("service_pb2").ModelInferRequest(model_name=model)
    parameters = {**request.get("parameters", {}), "triton_enable_empty_final_response": True}
    for name, value in parameters.items():
        setattr(message.parameters[name], PARAMETER_FIELDS[type(value)], value)
    for tensor in request["inputs"]:
        message.inputs.add(name=tensor["name"], datatype=tensor["datatype"], shape=tensor["shape"])
        message.raw_input_contents.append(pack(tensor["datatype"], flat(tensor["data"])))
    return bytes(message.SerializeToString())


@dataclass(frozen=True)
class StreamingClient(Client):
    """All else goes over HTTP."""

    grpc_port: int = 0

    def infer(self, model: str, request: Json) -> dict[str, Json]:
        """The outputs of the first response."""
        options = [*OPTIONS, ("grpc.max_receive_message_length", -1)]
        sent = iter([_message(model, request)])
        try:
            with grpc.insecure_channel(authority(self.host, self.grpc_port), options) as channel:
                first = next(
                    channel.stream_stream(f"{SERVICE}/ModelStreamInfer")(sent, self.timeout)
                )
        except StopIteration:
            raise Unanswered(f"{model} gave no response.") from None
        except grpc.RpcError as error:
            is_late = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            raise (TimedOut if is_late else Unanswered)(error.details()) from None
        reply = messages("service_pb2").ModelStreamInferResponse.FromString(first)
        if reply.error_message:
            raise Refused(reply.error_message, 500)
        answer = reply.infer_response
        return {
            one.name: {
                "name": one.name,
                "datatype": one.datatype,
                "shape": list(one.shape),
                "data": unpack(one.datatype, raw),
            }
            for one, raw in zip(answer.outputs, answer.raw_output_contents, strict=True)
        }
