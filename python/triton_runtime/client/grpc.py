"""KServe's gRPC API, for a server that has HTTP turned off."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import grpc
from google.protobuf.json_format import MessageToDict

from triton_runtime.base.errors import Error
from triton_runtime.base.protocol import messages
from triton_runtime.base.text import Json
from triton_runtime.client.http import Refused, Restricted, TimedOut, Unanswered, authority

SERVICE = "/inference.GRPCInferenceService"
SILENCES = {"UNAVAILABLE": Unanswered, "DEADLINE_EXCEEDED": TimedOut}
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def key_metadata(keys: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(f"triton-grpc-protocol-{name.lower()}", key) for name, key in keys.items()]


@dataclass(frozen=True)
class GrpcClient:
    host: str
    port: int
    timeout: float
    keys: Mapping[str, str] = field(repr=False)

    def url(self) -> str:
        return f"grpc://{authority(self.host, self.port)}"

    def _call(self, method: str, **fields: str) -> Json:
        """The reply as HTTP would give it, without the fields that have their default."""
        service = messages("service_pb2")
        request = getattr(service, f"{method}Request")(**fields).SerializeToString()
        try:
            with grpc.insecure_channel(authority(self.host, self.port), OPTIONS) as channel:
                call = channel.unary_unary(f"{SERVICE}/{method}")
                reply = call(request, self.timeout, key_metadata(self.keys))
        except grpc.RpcError as error:
            if "restricted" in error.details():
                raise Restricted(error.details(), 403) from None
            if (kind := SILENCES.get(error.code().name)) is None:
                raise Refused(error.details(), 400) from None
            raise kind(f"{self.url()} did not answer: {error.details()}") from None
        message = getattr(service, f"{method}Response").FromString(reply)
        return MessageToDict(message, preserving_proto_field_name=True)

    def is_ready(self) -> bool:
        try:
            return bool(self._call("ServerReady").get("ready"))
        except Error:
            return False

    def version(self) -> str:
        return str(self._call("ServerMetadata").get("version"))

    def index(self) -> list[Json]:
        return list(self._call("RepositoryIndex").get("models", ()))

    def config(self, model: str, version: str) -> Json:
        return dict(self._call("ModelConfig", name=model, version=version)["config"])

    def load(self, model: str, seconds: float) -> None:
        replace(self, timeout=seconds)._call("RepositoryModelLoad", model_name=model)

    def unload(self, model: str) -> None:
        self._call("RepositoryModelUnload", model_name=model)
