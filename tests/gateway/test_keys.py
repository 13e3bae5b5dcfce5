"""TLS and keys, which are the same for `run`, `triton-serve` and the director."""

import queue
import re
import ssl

import numpy as np
import psutil
import pytest
import tritonclient.grpc as over_grpc
import tritonclient.http as over_http
from tritonclient.utils import InferenceServerException

from support import python_model, run, wait_for, write_tree
from support.fronts import (
    EVERY_WAY,
    Gateway,
    answer_on,
    by_director,
    by_run,
    by_serve,
    issue,
    tensors,
    wire,
)
from support.hosts import ISOLATED, alive
from triton_runtime.base.errors import Error
from triton_runtime.host import processes
from triton_runtime.host.credentials import read_keys

pytestmark = pytest.mark.slow

FIRST, SECOND, ADMIN = "first-api-key", "second-api-key", "the-admin-key"
CLOSED = ("repository/index", "repository/models/m/unload", "logging", "trace/setting")
CLOSED += ("models/m/trace/setting", "systemsharedmemory/unregister", "cudasharedmemory/unregister")


def assert_no_key_shows(started):
    lines = [" ".join(processes.seen(one.cmdline, [])) for one in started.tree()]
    assert [key for key in (FIRST, SECOND, ADMIN) if key in f"{lines} {started.log}"] == []


@pytest.mark.parametrize("start", EVERY_WAY)
def test_keys_and_the_certificate_change_with_no_restart(host, start):
    keys = write_tree(host.root, {"keys": f"# For tests\n{FIRST}\n", "admin": ADMIN}) / "keys"
    certificate, private = issue(host.root, "old")
    host.variables |= {
        "TRITON_OPENAI_API_KEY_FILE": keys,
        "TRITON_ADMIN_KEY_FILE": host.root / "admin",
        "TRITON_TLS_KEY_FILE": private,
    }
    gateway = start(host, python_model("m", "x"), TRITON_TLS_CERT_FILE=certificate)
    gateway.certificate, process = certificate, gateway.process

    def status(key, route="/v2/models/m/infer", header="Authorization: Bearer"):
        return gateway.ask(f"{route}?key={key}", tensors(1, 2), f"{header} {key}").status

    assert [status(key) for key in (FIRST, SECOND, ADMIN, "")] == [200, 401, 401, 401]
    assert [gateway.ask(route).status for route in ("/metrics", "/health/ready")] == [401, 200]
    assert {status(FIRST, f"/v2/{route}") for route in CLOSED} == {403, 404}
    assert status(ADMIN, "/v2/repository/index", "admin-key:") == 200
    said = host.run("triton-infer", "-m", "m", "[[7]]", **own_tls(start, certificate)).stdout
    assert "[7.0]" in said
    if start is by_run:
        assert host.status()["server"]["url"] == f"https://127.0.0.1:{gateway.port}"

    for pasted in re.findall("curl .*", gateway.started.log):
        assert "outputs" in run("bash", "-c", pasted, env=host.environment()).stdout

    kept = gateway.connect()
    keys.write_text(f"{SECOND}  # a colleague's\r\n", "utf-8-sig")
    wait_for(lambda: status(SECOND) == 200)
    kept.sendall(wire("/v2/models/m/infer", tensors(1, 2), f"Authorization: Bearer {FIRST}"))
    assert answer_on(kept).status == 401
    keys.write_text(f"{FIRST} and more")
    gateway.started.said("keys:1 is not a key")
    assert status(SECOND) == 200
    keys.write_text("")
    wait_for(lambda: status(SECOND) == 401)

    newer = issue(host.root, "new", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
    old = certificate.read_text()
    for new, used in zip(newer, (certificate, private), strict=True):
        new.replace(used)
    gateway.started.said("old.crt has changed")
    assert gateway.ask("/health/ready").status == 200
    gateway.certificate = write_tree(host.root, {"before.crt": old}) / "before.crt"
    with pytest.raises(ssl.SSLCertVerificationError):
        gateway.connect()
    assert alive([process]) == [process]
    assert_no_key_shows(gateway.started)
    gateway.started.child.terminate()
    assert gateway.started.child.wait(25) == 0
    kept.close()


def own_tls(start, certificate):
    return {} if start is by_serve else {"TRITON_TLS_CERT_FILE": certificate}


def test_behind_the_gateway_tritons_ports_ask_for_a_key_that_triton_never_gets(host):
    gateway = by_serve(host, python_model("m", "x"), TRITON_ADMIN_KEY=ADMIN)
    own = Gateway(host, gateway.started, host.ports[0])
    assert {own.ask(f"/v2/{route}", {}).status for route in CLOSED} == {403}
    assert own.ask("/v2/models/../repository/index", {}).status in (400, 404)
    assert own.ask("/v2/logging", None, f"admin-key: {ADMIN}").status == 200
    for protocol, port, header in (
        (over_http, host.ports[0], "admin-key"),
        (over_grpc, host.ports[1], "triton-grpc-protocol-admin-key"),
    ):
        values = np.arange(2**21, dtype="float32")[None]
        tensor = protocol.InferInput("INPUT0", values.shape, "FP32")
        tensor.set_data_from_numpy(values)
        with protocol.InferenceServerClient(f"127.0.0.1:{port}") as client:
            assert client.is_server_ready()
            assert (client.infer("m", [tensor]).as_numpy("OUTPUT0") == values).all()
            with pytest.raises(InferenceServerException, match="unknown model"):
                client.infer("absent", [tensor])
            closed = (client.get_system_shared_memory_status, client.get_log_settings)
            for call in (*closed, client.get_trace_settings, client.get_model_repository_index):
                with pytest.raises(InferenceServerException, match="restricted"):
                    call()
                call(headers={header: ADMIN})
            client.load_model("m", headers={header: ADMIN})
            if protocol is over_grpc:
                results = queue.Queue()
                client.start_stream(lambda result, error, results=results: results.put(result))
                client.async_stream_infer("m", [tensor])
                assert (results.get(timeout=60).as_numpy("OUTPUT0") == values).all()
    assert host.status()["server"]["pid"] == gateway.started.server.pid
    assert_no_key_shows(gateway.started)

    sockets = [one.laddr for one in gateway.started.server.net_connections("unix") if one.laddr]
    (directory,) = {host.root.joinpath(path).parent for path in sockets}
    assert directory.stat().st_mode & 0o777 == 0o700
    tree = gateway.started.tree()
    host.preflight(TRITON_TERM_GRACE=30)
    assert (alive(tree), directory.exists()) == ([], False)


def test_a_directors_instances_have_no_port_to_go_around_its_keys(host):
    gateway = by_director(host, python_model("m", "x"), TRITON_OPENAI_API_KEY=FIRST)
    listening = (one for p in gateway.started.tree() for one in p.net_connections("inet"))
    # The router's parent holds the same socket, to keep it open across a restart.
    assert {one.laddr.port for one in listening if one.status == psutil.CONN_LISTEN} == {host.port}
    assert (host.root / "state/sockets/cpu").stat().st_mode & 0o777 == 0o700
    assert "go around the keys" not in gateway.started.log
    gateway.started.child.terminate()
    gateway.started.child.wait(60)
    host.describe({"cpu": []}, {})
    host.start(host.prefix / "bin/triton-runtime", "director", "run", host.file).said("go around")


def test_run_lets_other_hosts_in_only_with_a_key_or_when_told_to(host):
    write_tree(host.repository, python_model("m", "x"))
    command = (host.prefix / "bin/triton-runtime", "run", "--host=0.0.0.0")
    said = run(*ISOLATED, *command, status=1, env=host.environment()).stderr
    assert "with no key. Give --api-key-file or TRITON_OPENAI_API_KEY, or else --open" in said
    keys = write_tree(host.root, {"keys": FIRST}) / "keys"
    for flag in ("--open", f"--api-key-file={keys}"):
        started = host.start(*ISOLATED, *command, flag, f"--grpc-port={host.ports[1]}")
        started.said("Ctrl-C")
        admin = (host.root / ".local/share/triton-runtime/admin.key").read_text().strip()
        assert admin not in str([one.cmdline() for one in started.tree()])
        started.end()


def test_files_that_cannot_serve_are_refused_before_anything_starts(host):
    (certificate, key), (_, other) = issue(host.root, "one"), issue(host.root, "other")
    locked = host.root / "locked.key"
    run("openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:secret", "-out", locked)
    empty = write_tree(host.root, {"empty": "# none\n"}) / "empty"
    for flags, words in (
        ((f"--tls-cert={certificate}",), "needs both"),
        ((f"--tls-cert={certificate}", f"--tls-key={other}"), "are no pair: key values mismatch"),
        ((f"--tls-cert={key}", f"--tls-key={certificate}"), "holds no certificate"),
        ((f"--tls-cert={certificate}", f"--tls-key={locked}"), "has a passphrase"),
        ((f"--api-key-file={empty}",), "holds no key"),
        ((f"--api-key-file={empty}.absent",), "cannot be read: No such file"),
    ):
        assert words in host.run("triton-runtime", "run", "hf://org/repo", *flags, status=1).stderr


def test_a_file_of_keys_is_read_however_it_was_saved(tmp_path):
    file = tmp_path / "keys"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_text(f"# José's\r\n\r\n  {FIRST}\t\r\nwith#inside # and a note", encoding)
        assert read_keys(file) == [FIRST, "with#inside"]
    file.write_text(f"{FIRST}\nsecret")
    with pytest.raises(Error, match="keys:2 is not a key") as raised:
        read_keys(file)
    assert "secret" not in str(raised.value)
