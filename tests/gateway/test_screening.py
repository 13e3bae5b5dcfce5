"""Requests that crash a bare Triton, or take its memory, are refused on every way to it."""

import gzip
import json
import zlib

import grpc
import numpy as np
import pytest
import tritonclient.grpc as over_grpc
import tritonclient.http as over_http
from tritonclient.grpc import service_pb2, service_pb2_grpc

from support import peak_mib, python_model, vector_config
from support.directors import Director
from support.fronts import Gateway, answer_on, by_director, by_run, by_serve, tensors

pytestmark = pytest.mark.slow

INFER = "/v2/models/m/infer"
DEEP = b"[" * 50_000 + b"]" * 50_000
SOUND = json.dumps(tensors(1, 2)).encode()
WORDS = python_model("words", "x")
WORDS["words/1/model.py"] = WORDS["words/1/model.py"].replace('.astype("float32")', "")
WORDS["words/config.pbtxt"] = vector_config("python").replace("TYPE_FP32", "TYPE_STRING")
PAIRS = python_model("pairs", "x") | {
    "pairs/config.pbtxt": vector_config("python").replace("-1", "2")
}


def by_own_port(host, *models):
    return Gateway(host, by_serve(host, *models).started, host.ports[0])


@pytest.fixture(scope="module", params=[by_run, by_serve, by_own_port, by_director])
def gateway(request, triton_env, tmp_path_factory):
    with Director(triton_env, tmp_path_factory.mktemp("screened")) as host:
        yield request.param(host, python_model("m", "x"), WORDS, PAIRS)


@pytest.fixture(autouse=True)
def nothing_dies(request):
    found = request.getfixturevalue("gateway" if "gateway" in request.fixturenames else "relayed")
    before = {found.started.server, found.process, *found.stubs("m")}
    yield
    assert found.infer("m", 1, 2).status == 200
    assert {found.started.server, found.process, *found.stubs("m")} == before


def with_input(**fields):
    return json.dumps({"inputs": [tensors(1, 2)["inputs"][0] | fields]}).encode()


def binary(head, raw):
    return head + raw, f"Inference-Header-Content-Length: {len(head)}"


def in_chunks(gateway, route, body):
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    pieces = [body[start : start + 4096] for start in range(0, len(body), 4096)]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    with gateway.connect(head.encode() + chunks) as connection:
        return answer_on(connection)


@pytest.mark.parametrize("action", ["infer", "generate", "generate_stream", "versions/1/infer"])
def test_deep_json_gets_400_however_it_is_sent(gateway, action):
    route = f"/v2/models/m/{action}"
    body = SOUND.replace(b"[1, 2]}", DEEP + b"}") if "infer" in action else b'{"INPUT0":%s}' % DEEP
    answers = [
        gateway.ask(route, body),
        gateway.ask(route, b" " * 5 * 2**20 + body),
        gateway.ask(route, gzip.compress(body), "Content-Encoding: gzip"),
        gateway.ask(route, zlib.compress(body), "Content-Encoding: deflate"),
        gateway.ask(route, *binary(body, b"")),
        in_chunks(gateway, route, body),
    ]
    assert [(one.status, "nested over 64 deep" in one.body) for one in answers] == [(400, True)] * 6


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", b'{"a', b"[]", b"1", b"{}", b'{"inputs": {}}', b'{"inputs": [1]}'),
        *(SOUND[:-1], SOUND + b"x", SOUND.replace(b"[1, 2]}", b"[1,, 2]}")),
        *(with_input(data=one) for one in (1, [1], [1, 2, 3], ["a", "b"], [{}, {}])),
        *(with_input(shape=[1, size]) for size in (2**28, 2**40, 2**62, 2**64 - 1, -1, 1.5)),
        with_input(shape=[1] * 100_000),
        SOUND[:-1] + b', "parameters": {"sequence_id": "%s"}}' % (b"a" * 200),
        SOUND[:-1] + b', "outputs": [{"name": "OUTPUT0", "parameters": {"classification": []}}]}',
        SOUND.replace(b'"shape"', b'"shape": [1, 1099511627776], "shape"'),
        SOUND.replace(b'"shape": [1, 2]', b'"sh\\u0061pe": [1, 1099511627776]'),
        *(
            SOUND[:-1] + b", %s}" % one
            for one in (b'"id": 1', b'"parameters": [1]', b'"outputs": 1')
        ),
    ],
    ids=lambda body: str(zlib.crc32(body)),
)
def test_a_malformed_request_gets_400(gateway, body):
    assert gateway.ask(INFER, body).status == 400


def test_so_does_one_to_generate(gateway):
    nested = b'{"parameters": {"INPUT0": "a"}}'
    for body in (b"", b"{", b"[]", b'{"INPUT0": {}}', b'{"INPUT0": 1, "parameters": 1}', nested):
        assert gateway.ask("/v2/models/m/generate", body).status == 400, body
    assert gateway.ask("/v2/models/m/generate", {"INPUT0": [1, 2]}).status == 200


def test_binary_tensors_and_headers_that_would_crash_it(gateway):
    def head(shape):
        tensor = {"name": "INPUT0", "datatype": "FP32", "shape": shape}
        return json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 4}}]}).encode()

    assert gateway.ask(INFER, *binary(head([1, 1]), bytes(4))).status == 200
    assert gateway.ask(INFER, *binary(head([1, 2**62 + 1]), bytes(4))).status == 400
    for lengths in (["abc"], ["-1"], ["+5"], ["9" * 5000], [len(SOUND), 0]):
        headers = (f"Inference-Header-Content-Length: {length}" for length in lengths)
        assert gateway.ask(INFER, SOUND, *headers).status == 400
    assert gateway.ask(INFER, SOUND, "Accept-Encoding: gzip;q=1e999").status == 200
    assert gateway.ask("/v2/models/m/config", DEEP).status == 405


def test_only_an_output_that_is_never_empty_or_text_is_classified(gateway):
    def ask(model, **fields):
        wanted = [{"name": "OUTPUT0", "parameters": {"classification": 1}}]
        body = json.loads(with_input(**fields)) | {"outputs": wanted}
        return gateway.ask(f"/v2/models/{model}/infer", body)

    assert json.loads(ask("pairs").body)["outputs"][0]["data"] == ["2.000000:1"]
    assert "Give it fixed dims" in ask("m", shape=[1, 0], data=[]).body
    assert "is text" in ask("words", datatype="BYTES", data=["a", "b"]).body


def test_limits_count_the_expanded_size(gateway):
    server = gateway.started.server
    before = peak_mib(server)
    bomb = gzip.compress(SOUND + b" " * 500 * 2**20)
    refusal = gateway.ask(INFER, bomb, "Content-Encoding: gzip")
    assert (refusal.status, "Send binary tensors" in refusal.body) == (413, True)
    assert gateway.ask(INFER, SOUND + b" " * 2**26).status == 413
    assert peak_mib(server) < before + 20
    assert peak_mib(gateway.process) < 350
    for body in (SOUND, gzip.compress(SOUND)[:-12], gzip.compress(SOUND) + b"more"):
        assert gateway.ask(INFER, body, "Content-Encoding: gzip").status == 400
    assert gateway.ask(INFER, SOUND, "Content-Encoding: br").status == 415


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclients_own_requests_pass_whole(gateway, is_binary, compression):
    values = np.arange(2**21 if is_binary else 2**19, dtype="float32")[None]
    values[0, :2] = np.nan, np.inf
    tensor = over_http.InferInput("INPUT0", values.shape, "FP32")
    tensor.set_data_from_numpy(values, binary_data=is_binary)
    both = {f"{side}_compression_algorithm": compression for side in ("request", "response")}
    with over_http.InferenceServerClient(f"127.0.0.1:{gateway.port}") as client:
        found = client.infer("m", [tensor], **both).as_numpy("OUTPUT0")
    np.testing.assert_array_equal(found, values)


@pytest.fixture(scope="module")
def relayed(triton_env, tmp_path_factory):
    with Director(triton_env, tmp_path_factory.mktemp("relayed")) as host:
        yield by_run(host, python_model("m", "x"), WORDS, TRITON_RUN_GRPC_PORT=host.ports[1])


def test_the_same_faults_over_grpc(relayed):
    overflowing = service_pb2.ModelInferRequest(model_name="m", raw_input_contents=[bytes(4)])
    overflowing.inputs.add(name="INPUT0", datatype="FP32", shape=[1, 2**62 + 1])
    text = service_pb2.ModelInferRequest(model_name="words", raw_input_contents=[bytes(4)])
    text.inputs.add(name="INPUT0", datatype="BYTES", shape=[1, 1])
    text.outputs.add(name="OUTPUT0").parameters["classification"].int64_param = 1
    address = f"127.0.0.1:{relayed.host.ports[1]}"
    with grpc.insecure_channel(address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        damaged = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        calls = [lambda: damaged(b"\xff\xff\xff")]
        for request in (overflowing, text):
            calls.append(lambda request=request: stub.ModelInfer(request))
            calls.append(lambda request=request: list(stub.ModelStreamInfer(iter([request]))))
        for call in calls:
            with pytest.raises(grpc.RpcError) as refusal:
                call()
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    with over_grpc.InferenceServerClient(address) as client:
        assert client.is_model_ready("m")
