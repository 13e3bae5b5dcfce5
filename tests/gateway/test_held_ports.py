"""Nothing gets around a key: gRPC, Triton's own ports, the metrics, and other sites' pages."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import grpc
import numpy as np
import psutil
import pytest
import tritonclient.grpc as over_grpc
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from support import peak_mib, python_model, wait_for
from support.fronts import EVERY_WAY, Gateway, answer_on, by_run, by_serve, issue, tensors
from triton_dev.ports import reserve_ports
from triton_runtime.host import processes

pytestmark = pytest.mark.slow

KEY = "the-api-key"
BEARER = f"Authorization: Bearer {KEY}"
SERVICE = "/inference.GRPCInferenceService"
INFER = "/v2/models/secret/infer"
MODEL = python_model("secret", "x")


def one_tensor():
    tensor = over_grpc.InferInput("INPUT0", [1, 2], "FP32")
    tensor.set_data_from_numpy(np.ones((1, 2), "float32"))
    return [tensor]


def listening(process):
    found = process.net_connections("inet")
    return {one.laddr.port for one in found if one.status == psutil.CONN_LISTEN}


def test_runs_grpc_port_has_keys_and_tls_and_no_administration(host):
    certificate, private = issue(host.root, "own")
    port = host.ports[1]
    host.variables |= {"TRITON_TLS_CERT_FILE": certificate, "TRITON_TLS_KEY_FILE": private}
    gateway = by_run(host, MODEL, TRITON_OPENAI_API_KEY=KEY, TRITON_RUN_GRPC_PORT=port)
    assert f"and gRPC at 127.0.0.1:{port}" in gateway.started.log
    assert listening(gateway.started.server) == set()
    headers = {"authorization": f"Bearer {KEY}"}

    def connect(trusted):
        return over_grpc.InferenceServerClient(
            f"127.0.0.1:{port}",
            ssl=True,
            root_certificates=str(trusted),
            channel_args=[("grpc.use_local_subchannel_pool", 1)],
        )

    with connect(certificate) as client:
        assert client.is_server_ready()
        assert client.infer("secret", one_tensor(), headers=headers).as_numpy("OUTPUT0").all()
        for wrong in ({}, {"authorization": "Bearer another-key"}):
            for call, arguments in (
                (client.infer, ("secret", one_tensor())),
                (client.get_model_config, ("secret",)),
                (client.get_inference_statistics, ()),
            ):
                with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                    call(*arguments, headers=wrong)
        errors = []
        client.start_stream(lambda result, error: errors.append(error))
        assert "UNAUTHENTICATED" in str(wait_for(lambda: errors)[0])
        with pytest.raises(InferenceServerException, match="restricted"):
            client.unload_model("secret", headers=headers)
    trusting = grpc.ssl_channel_credentials(certificate.read_bytes())
    with grpc.secure_channel(f"127.0.0.1:{port}", trusting) as channel:
        before, serving = peak_mib(gateway.process), b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving
        for method in ("ServerLive", "ModelInfer"):  # With no key, no message is read.
            with suppress(grpc.RpcError):
                channel.unary_unary(f"{SERVICE}/{method}")(bytes(2**28))
        assert peak_mib(gateway.process) < before + 64
    plain = over_grpc.InferenceServerClient(f"127.0.0.1:{port}")
    with plain, pytest.raises(InferenceServerException, match="UNAVAILABLE"):
        plain.is_server_live()

    for new, used in zip(issue(host.root, "newer"), (certificate, private), strict=True):
        new.replace(used)
    gateway.started.said("own.crt has changed")
    with connect(certificate) as client:
        assert client.is_server_live()


def test_100000_missed_deadlines_do_not_crash_it(host):
    port = host.ports[1]
    gateway = by_run(host, MODEL, TRITON_RUN_GRPC_PORT=port, TRITON_ACCESS_LOG="false")
    before = gateway.started.server, gateway.process
    request = service_pb2.ModelInferRequest(model_name="secret", raw_input_contents=[bytes(4)])
    request.inputs.add(name="INPUT0", datatype="FP32", shape=[1, 1])
    raw, outcomes, chance = request.SerializeToString(), Counter(), random.Random(0)

    async def keep_missing(channel, is_streamed):
        """Its deadline closes in on the time that an answer takes."""
        seconds = 0.01
        while outcomes["DEADLINE_EXCEEDED"] < 100_000:
            timeout = seconds * chance.uniform(0.5, 1.5)
            try:
                if is_streamed:
                    call = channel.stream_stream(f"{SERVICE}/ModelStreamInfer")
                    assert [reply async for reply in call(iter([raw]), timeout=timeout)]
                else:
                    await channel.unary_unary(f"{SERVICE}/ModelInfer")(raw, timeout=timeout)
                outcomes["OK"] += 1
                seconds *= 0.5
            except grpc.RpcError as error:
                outcomes[error.code().name] += 1
                seconds *= 1.03
            except asyncio.CancelledError:  # The deadline passed before its first write.
                pass

    async def together():
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            await asyncio.gather(*(keep_missing(channel, number == 0) for number in range(8)))

    asyncio.run(together())
    assert outcomes["OK"] > 1000, outcomes
    assert (gateway.started.server, gateway.process) == before
    assert gateway.infer("secret", 1).status == 200
    wait_for(lambda: gateway.metric("triton_gateway_active_requests") == 0)
    with (
        over_grpc.InferenceServerClient(f"127.0.0.1:{port}") as client,
        pytest.raises(InferenceServerException, match="restricted"),
    ):
        client.unload_model("secret")


@pytest.mark.parametrize("has_frontend", ["true", "false"])
def test_with_a_key_each_of_tritons_own_ports_asks_for_it(host, has_frontend):
    host.add(MODEL)
    started = host.front(TRITON_OPENAI_API_KEY=KEY, TRITON_OPENAI_FRONTEND=has_frontend)
    assert listening(started.server) == set()
    http, metrics = (Gateway(host, started, host.ports[index]) for index in (0, 2))
    for port, route, body in (
        *((http, INFER, tensors(1)), (http, "/v2", None), (http, "/v2/models/stats", None)),
        (metrics, "/metrics", None),
    ):
        assert [port.ask(route, body, *key).status for key in ([], [BEARER])] == [401, 200]
    assert http.ask("/v2/health/ready").status == 200
    assert http.ask("/v2/repository/index", b"", BEARER).status == 403
    with (
        over_grpc.InferenceServerClient(f"127.0.0.1:{host.ports[1]}") as client,
        pytest.raises(InferenceServerException, match="UNAUTHENTICATED"),
    ):
        client.infer("secret", one_tensor())
    assert "[7.0]" in host.run("triton-infer", "-m", "secret", "[[7]]").stdout
    assert host.status()["server"]["control_mode"] == "none"
    refusal = host.run("triton-serve", status=1, TRITON_OPENAI_FRONTEND=0, TRITON_SERVE_SUPERVISE=0)
    assert "need the gateway" in refusal.stderr


def test_behind_the_gateway_one_dead_model_is_replaced_alone_in_the_mode_none(host):
    host.add(MODEL, python_model("other", "x"))
    started = host.front()
    gateway = Gateway(host, started, host.openai_port)
    kept, dead = (started.server, *gateway.stubs("other")), gateway.stubs("secret")
    processes.kill(dead)
    started.said("secret is loaded again")
    assert (started.server, *gateway.stubs("other")) == kept
    wait_for(lambda: gateway.infer("secret", 1).status == 200)
    refusal = Gateway(host, started, host.ports[0]).ask("/v2/repository/models/other/unload", {})
    assert (refusal.status, "control mode none" in refusal.body) == (400, True)


@pytest.mark.parametrize("start", EVERY_WAY)
def test_with_keys_no_models_name_shows_except_on_a_port_opened_for_metrics(host, start):
    (port,) = reserve_ports(1)
    gateway = start(host, MODEL, TRITON_OPENAI_API_KEY=KEY, TRITON_OPEN_METRICS_PORT=port)
    assert gateway.ask("/metrics").status == 401
    assert "secret" in gateway.ask("/metrics", None, BEARER).body
    opened = Gateway(host, gateway.started, port)
    assert opened.metric("triton_model_ready", model="secret") == 1
    assert opened.ask(INFER, tensors(1)).status == 404
    (stub,) = gateway.stubs("secret")
    stub.suspend()
    wait_for(lambda: "secret" in gateway.ask("/health/ready", None, BEARER).body)
    unready = gateway.ask("/health/ready")
    assert (unready.status, "secret" in unready.body) == (503, False)


def ask_as(gateway, host_name, *headers, method="GET", route="/v1/models"):
    lines = [f"{method} {route} HTTP/1.1", f"Host: {host_name}", *headers, "", ""]
    with gateway.connect("\r\n".join(lines).encode()) as connection:
        return answer_on(connection)


@pytest.mark.parametrize("start", EVERY_WAY)
def test_with_no_key_only_allowed_sites_and_names_are_answered(host, start):
    allowed = {"TRITON_ALLOWED_ORIGINS": "https://App.example:443/, http://localhost:3000"}
    gateway = start(host, MODEL, TRITON_ALLOWED_HOSTS="models.example:8443", **allowed)
    own = f"localhost:{gateway.port}"
    ports = [gateway]
    if start is by_serve:
        ports += [Gateway(host, gateway.started, host.ports[index]) for index in (0, 2)]
    for port in ports:
        for route in ("/", "/metrics", "/dashboard/state", "/v2/models/secret"):
            assert ask_as(port, "evil.example", route=route).status == 403
            assert ask_as(port, own, "Origin: https://evil.example", route=route).status == 403
    assert "TRITON_ALLOWED_HOSTS" in ask_as(gateway, "localhost.evil.example").body
    for origin in ("null", "http://localhost:3001", "http://app.example"):
        refusal = gateway.ask(INFER, tensors(1), f"Origin: {origin}")
        assert (refusal.status, "TRITON_ALLOWED_ORIGINS" in refusal.body) == (403, True)
        assert "access-control-allow-origin" not in refusal.headers
    for name in (own, "127.0.0.1:1", "[::1]:80", "app.localhost", "Models.Example"):
        assert ask_as(gateway, name).status == 200
        assert ask_as(gateway, name, f"Origin: http://{name}").status == 200
    assert ask_as(gateway, own, "Origin: https://models.example").status == 200

    app = "Origin: https://app.example"
    asking = ("Access-Control-Request-Method: POST", "Access-Control-Request-Headers: content-type")
    preflight = ask_as(gateway, own, app, *asking, method="OPTIONS", route=INFER)
    assert preflight.headers["access-control-allow-headers"] == "content-type"
    answers = [preflight, gateway.ask(INFER, tensors(1), app), gateway.ask(INFER, b"{", app)]
    assert [one.status for one in answers] == [200, 200, 400]
    assert {one.headers["access-control-allow-origin"] for one in answers} == {
        "https://app.example"
    }


def test_a_valid_key_works_behind_any_proxy(host):
    gateway = by_run(host, MODEL, TRITON_OPENAI_API_KEY=KEY)
    proxied = (gateway, "models.example", "Origin: https://elsewhere.example")
    assert [ask_as(*proxied, *key).status for key in ([], [BEARER])] == [401, 200]
    assert {ask_as(*proxied, route=route).status for route in ("/", "/health/ready")} == {200}
