"""Clients of the service at an address, which never try a request again.

They ask MiniLM until stdin closes, and then what each of them met is printed as JSON.
"""

import http.client
import json
import select
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

MOST_SECONDS, ANSWER_SECONDS, PAUSE_SECONDS = 900, 60, 0.05
TEXT = {"name": "text", "datatype": "BYTES", "shape": [1, 1]}
OPENAI = (9000, "/v1/embeddings", {"model": "minilm", "input": "Hello"})
KSERVE = (8000, "/v2/models/minilm/infer", {"inputs": [TEXT | {"data": ["Hello"]}]})


class OverHttp(http.client.HTTPConnection):
    """It opens another connection only when an answer has told it to, or after a failure."""

    def __init__(self, address, port, route, body, **headers):
        super().__init__(address, port, ANSWER_SECONDS)
        self._request, self.connections = ("POST", route, json.dumps(body).encode(), headers), 0

    def connect(self):
        self.connections += 1
        super().connect()

    def ask(self):
        try:
            self.request(*self._request)
            reply = self.getresponse()
            body = reply.read()
        except (OSError, http.client.HTTPException):
            self.close()
            raise
        assert (reply.status, b'"embedding"' in body) == (200, True), body


class OverGrpc:
    def __init__(self, address):
        own = [("grpc.use_local_subchannel_pool", 1)]
        self._channel, self.connections = grpc.insecure_channel(f"{address}:8001", own), 0
        self._channel.subscribe(self._count)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    def _count(self, state):
        self.connections += state == grpc.ChannelConnectivity.READY

    def ask(self):
        # Only a call that is on its way at the very moment of a stop is at risk, so we make many.
        for _ in range(50):
            assert self._stub.ServerLive(service_pb2.ServerLiveRequest(), ANSWER_SECONDS).live
        inputs = [TEXT | {"contents": {"bytes_contents": [b"Hello"]}}]
        request = service_pb2.ModelInferRequest(model_name="minilm", inputs=inputs)
        assert self._stub.ModelInfer(request, ANSWER_SECONDS).outputs[0].shape == [1, 384]


def repeat(kind, client, is_over):
    answers, failures = 0, []
    while not is_over.wait(PAUSE_SECONDS):
        try:
            client.ask()
            answers += 1
        except Exception as error:
            failures.append(f"{kind}: {error!r}")
    counts = {"answers": answers, "connections": client.connections}
    return {"kind": kind, **counts, "failures": failures}


def main(address):
    makers = {
        "fresh": lambda: OverHttp(address, *OPENAI, Connection="close"),
        "openai": lambda: OverHttp(address, *OPENAI),
        "kserve": lambda: OverHttp(address, *KSERVE),
        "grpc": lambda: OverGrpc(address),
    }
    kinds, is_over = [*makers] * 3, Event()
    with ThreadPoolExecutor(len(kinds)) as pool:
        results = [pool.submit(repeat, kind, makers[kind](), is_over) for kind in kinds]
        select.select([sys.stdin], [], [], MOST_SECONDS)
        is_over.set()
    print(json.dumps([result.result() for result in results]))


if __name__ == "__main__":
    main(sys.argv[1])
