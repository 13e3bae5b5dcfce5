"""One client that keeps a server busy over gRPC. It runs in a venv that has gRPC."""

import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2


def _request(model: str, inputs: list[dict[str, Any]], is_raw: bool) -> bytes:
    request = service_pb2.ModelInferRequest(model_name=model)
    for tensor in inputs:
        added = request.inputs.add(name=tensor["name"], datatype="FP32", shape=tensor["shape"])
        if is_raw:
            request.raw_input_contents.append(np.array(tensor["data"], np.float32).tobytes())
        else:
            added.contents.fp32_contents.extend(tensor["data"])
    return bytes(request.SerializeToString())


def _first_output(answer: bytes) -> list[float]:
    response = service_pb2.ModelInferResponse.FromString(answer)
    if raw := response.raw_output_contents:
        return list(np.frombuffer(raw[0], np.float32).tolist())
    return list(response.outputs[0].contents.fp32_contents)


def main(model: str, port: str, bodies: str, encoding: str, seconds: str) -> None:
    """Sends the JSON requests of a file in turn. Prints the time taken, and each answer."""
    lines = Path(bodies).read_bytes().splitlines()
    turns = itertools.cycle(
        [_request(model, json.loads(line)["inputs"], encoding == "raw") for line in lines]
    )
    channel = grpc.insecure_channel(f"127.0.0.1:{port}")
    grpc.channel_ready_future(channel).result()
    infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    answers, start = [], time.perf_counter()
    while (taken := time.perf_counter() - start) < float(seconds):
        answers.append(infer(next(turns)))
    print(json.dumps([taken, list(map(_first_output, answers))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
