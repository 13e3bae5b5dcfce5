"""Sends cancelled and malformed requests until it is stopped. It runs in a venv that has gRPC."""

import http.client
import json
import socket
import sys
import time

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

NAMES = ("input_ids", "attention_mask", "token_type_ids")


def _body(token: int, tokens: int = 16, names: tuple[str, ...] = NAMES) -> bytes:
    tensor = {"datatype": "INT64", "shape": [1, tokens], "data": [token] * 16}
    return json.dumps({"inputs": [{"name": name, **tensor} for name in names]}).encode()


def main(model: str, http_port: int, grpc_port: int) -> None:
    route = f"/v2/models/{model}/infer"
    # The first has the shape of good requests, so it fails inside the run that they share.
    malformed = (_body(10**6), _body(1, 17), _body(1, names=NAMES[:2]), _body(1)[:-9], b"\xff")
    request = service_pb2.ModelInferRequest(model_name=model)
    for name in NAMES:
        request.inputs.add(name=name, datatype="INT64", shape=[1, 16])
        request.raw_input_contents.append(bytes(16 * 8))
    channel = grpc.insecure_channel(f"127.0.0.1:{grpc_port}")
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    connection = http.client.HTTPConnection("127.0.0.1", http_port)
    while True:
        for body in malformed:
            connection.request("POST", route, body)
            with connection.getresponse() as reply:
                if b'"error"' not in reply.read():
                    sys.exit(f"{body!r} was answered")
        call = stub.ModelInfer.future(request)
        with socket.create_connection(("127.0.0.1", http_port)) as hasty:
            head = f"POST {route} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(_body(1))}\r\n\r\n"
            hasty.sendall(head.encode() + _body(1))
            time.sleep(0.002)
        call.cancel()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
