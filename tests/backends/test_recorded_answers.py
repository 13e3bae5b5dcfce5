"""Small repositories with the right result for each. Their `why` is model-labelled."""

import json
import sys
from pathlib import Path

import pytest

from support import SAMPLES, write_tree
from support.checking import recorded_files
from support.hosts import Host, counts
from triton_runtime.client.http import Refused
from triton_runtime.client.streaming import StreamingClient

CASES = [json.loads(line) for line in (SAMPLES / "answers.jsonl").read_bytes().splitlines()]


@pytest.fixture(params=["nix", pytest.param("pip", marks=pytest.mark.slow)])
def host(request, triton_env, tmp_path):
    with Host(triton_env if request.param == "nix" else Path(sys.prefix), tmp_path) as host:
        host.variables |= {"LANG": "", "LC_ALL": ""}
        yield host


def answer(client, case):
    try:
        outputs = client.infer(case["model"], case["request"])
    except Refused:
        return None
    return {name: {"shape": one["shape"], "data": one["data"]} for name, one in outputs.items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_right_result(host, case):
    write_tree(host.repository, recorded_files(case))
    checking = ("triton-runtime", "check", host.repository, *case.get("flags", ()))
    said = host.run(*checking, status=int("mention" in case)).stdout
    if "mention" in case:
        causes = said.replace(str(host.repository), "")
        assert [word for word in case["mention"] if word not in causes] == []
        return
    host.add()
    host.serve(*case.get("flags", ()))
    client = host.client
    if case.get("stream"):
        client = StreamingClient(client.host, client.port, grpc_port=host.ports[1])
    for _ in range(case.get("repeat", 1)):
        assert answer(client, case) == case["answer"]
    if "counts" in case:
        assert counts(client, case["model"], sum(case["counts"].values())) == case["counts"]
