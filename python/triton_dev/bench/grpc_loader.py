"""Loads models in parallel over gRPC, since loads over HTTP take turns. It runs in a venv."""

import json
import sys
import time

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc


def main(ports: dict[str, int]) -> None:
    """Prints the seconds that the loads took, once connected."""
    channels = {name: grpc.insecure_channel(f"127.0.0.1:{port}") for name, port in ports.items()}
    for channel in channels.values():
        grpc.channel_ready_future(channel).result()
    start = time.perf_counter()
    loads = [
        service_pb2_grpc.GRPCInferenceServiceStub(channel).RepositoryModelLoad.future(
            service_pb2.RepositoryModelLoadRequest(model_name=name)
        )
        for name, channel in channels.items()
    ]
    for load in loads:
        load.result()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
