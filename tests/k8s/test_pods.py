"""The manifests on a real API server, and their pod in runc, in place of a kubelet."""

import filecmp
import json
import os
import signal
import subprocess
from functools import partial

import pytest
import yaml

from support import CHECKOUT, python_model, run, user_environment, wait_for, write_tree
from support.fronts import tensors
from support.hosts import alive
from support.hub import minilm_repository
from support.manual import documented
from support.pods import as_kubelet, container_of, running
from triton_runtime.server.supervisor.server import DRAIN_MARGIN_SECONDS

pytestmark = pytest.mark.slow

TRITON_DRAIN_SECONDS = 30
PROBES = ("startup", "readiness", "liveness")
EMBED = json.dumps({"model": "minilm", "input": "Hello"})
SLOW_ANSWER = "(open('/tmp/asked', 'w'), time.sleep(3), x)[2]"


def apply(kubectl, heading):
    """Run the manual's command, and return the deployment as the server has it."""
    _, *arguments = documented("docs/kubernetes.md", heading).split()
    arguments = [CHECKOUT / word if word.startswith("k8s") else word for word in arguments]
    kubectl(*arguments, "--validate=strict", "--warnings-as-errors")
    deployment = json.loads(kubectl("get", "-n=triton", "deployment/triton", "-o=json").stdout)
    service = json.loads(kubectl("get", "-n=triton", "service/triton", "-o=json").stdout)["spec"]
    kubectl("delete", "-n=triton", "deployment/triton")
    template = deployment["spec"]["template"]
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in container_of(template)["ports"]}
    assert [ports[port["targetPort"]] for port in service["ports"]] == [8000, 8001, 8002, 9000]
    return deployment["spec"]


def admit(kubectl, template, status=0):
    """It prints the pod, with its defaults."""
    pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "triton"}}
    flags = ("-n=triton", "--dry-run=server", "--validate=strict", "-o=json")
    return kubectl("create", *flags, "-f-", document=pod, status=status)


@pytest.fixture(scope="module")
def bundle(image):
    archive, _ = image
    layout, bundle = f"{archive.parent}/layout:latest", archive.parent / "bundle"
    run("skopeo", "copy", f"oci-archive:{archive}", f"oci:{layout}")
    run("umoci", "unpack", "--image", layout, bundle)
    (bundle / "config.json").rename(bundle / "image.json")
    return bundle


def test_the_image_is_reproducible_and_has_a_layer_for_each_large_package(
    image, triton_env, scratch
):
    archive, digest = image
    command = (triton_env / "bin/triton-runtime", "bundle", "image", triton_env, scratch / "b.oci")
    environment = user_environment(scratch, PATH=os.environ["PATH"], TZ="JST-9", LC_ALL="C")
    run(*command, env=environment, umask=0o077)
    assert filecmp.cmp(archive, scratch / "b.oci", shallow=False)
    seen = json.loads(run("skopeo", "inspect", f"oci-archive:{archive}").stdout)
    assert seen["Digest"] == digest
    assert 10 < len(seen["Layers"]) < 103
    assert json.loads(run("skopeo", "inspect", f"docker-archive:{archive}").stdout)["Layers"]


def assert_the_gateway_holds_every_port_and_one_model_is_replaced_alone(container):
    # Until it says so, the supervisor would take a fault for a failed start, and exit.
    wait_for(lambda: "Triton is ready" in (container.bundle / "log").read_text())
    assert container.ask(9000, "/v1/embeddings", "--data", EMBED)[0] == 200
    assert container.ask(8000, "/v2/models/minilm/infer", "--data", "[" * 50_000)[0] == 400
    assert "triton_gateway_connections" in container.ask(8002, "/metrics")[1]
    (server,) = container.processes("tritonserver")
    assert server.net_connections("inet") == []
    assert sum("-address=unix:" in flag for flag in server.cmdline()) == 3
    dead, *others = container.processes("triton_python_backend_stub")
    dead.kill()
    wait_for(lambda: "is loaded again" in (container.bundle / "log").read_text())
    wait_for(lambda: container.ask(9000, "/health/ready")[0] == 200)
    assert alive([server, *others]) == [server, *others]


def test_the_image_serves_by_itself_as_a_user_other_than_root(bundle):
    with running(bundle) as container:
        wait_for(lambda: container.run("triton-runtime", "status").returncode == 0)
        answer = json.loads(container.run("triton-infer", "Hello").stdout)
        assert answer["outputs"][0]["shape"] == [1, 384]
        assert [server.uids().effective for server in container.processes("tritonserver")] == [
            65532
        ]
        assert_the_gateway_holds_every_port_and_one_model_is_replaced_alone(container)


def test_the_files_for_the_flox_shim_are_admitted(kubectl):
    shim = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "flox"}
    kubectl("apply", "-f-", document=shim | {"metadata": {"name": "flox"}})
    template = apply(kubectl, "The Flox shim")["template"]
    assert template["metadata"]["annotations"]["flox.dev/activate-mode"] == "dev"
    claim = template["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    kubectl("get", "-n=triton", f"pvc/{claim}")
    admit(kubectl, template)
    container_of(template)["securityContext"]["allowPrivilegeEscalation"] = True
    assert "restricted" in admit(kubectl, template, status=1).stderr


def test_the_overlays_pod_serves_and_its_probes_tell_the_truth(kubectl, bundle, scratch):
    deployment = apply(kubectl, "An image")
    template = deployment["template"]
    pod, spec = template["spec"], container_of(template)
    admit(kubectl, template)
    assert deployment["replicas"] > 1
    assert "runtimeClassName" not in pod
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    assert volumes["shm"]["emptyDir"]["medium"] == "Memory"
    assert "ephemeral" in volumes["models"]
    pause = spec["lifecycle"]["preStop"]["sleep"]["seconds"]
    (age,) = (one["value"] for one in spec["env"] if one["name"] == "TRITON_GRPC_CONNECTION_AGE")
    assert 2 * float(age) <= pause
    gateway_then_triton = 2 * TRITON_DRAIN_SECONDS + DRAIN_MARGIN_SECONDS
    assert pod["terminationGracePeriodSeconds"] > pause + gateway_then_triton

    with running(bundle, as_kubelet(template, scratch)) as container:
        assert not container.passes(template, "startup")
        wait_for(lambda: container.passes(template, "startup"))
        assert container.passes(template, "readiness")
        assert "embedding" in container.run("triton-infer", "Hello").stdout
        assert container.ask(9000, "/v1/embeddings", "--data", EMBED)[0] == 200
        assert container.ask(8000, "/v2/models/minilm/ready")[0] == 200
        assert container.ask(8000, "/v2/repository/index", "--data", "")[0] == 403
        assert "nv_inference_count" in container.ask(8002, "/metrics")[1]

        assert_the_gateway_holds_every_port_and_one_model_is_replaced_alone(container)
        # With the supervisor held still, a fault lasts long enough to be seen.
        (server,) = container.processes("tritonserver")
        server.parent().send_signal(signal.SIGSTOP)
        alive(container.processes("triton_python_backend_stub"))[0].kill()
        wait_for(lambda: not container.passes(template, "readiness"))
        assert container.passes(template, "liveness")
        supervisor = server.parent()
        server.kill()
        wait_for(lambda: not container.passes(template, "liveness"))
        supervisor.send_signal(signal.SIGCONT)
        wait_for(lambda: container.passes(template, "readiness"))


def test_with_a_key_and_tls_every_port_has_both_and_probes_need_no_key(kubectl, bundle, scratch):
    template, secrets = apply(kubectl, "An image")["template"], write_tree(scratch / "tmp", {})
    issuing = "openssl req -x509 -newkey rsa -nodes -subj /CN=triton -keyout tls.key -out tls.crt"
    run(*issuing.split(), cwd=secrets)
    (secrets / "tls.key").chmod(0o644)
    spec = container_of(template)
    (key,) = (one["name"] for one in spec["env"] if "'api-key'" in str(one))
    files = {"TRITON_TLS_CERT_FILE": "/tmp/tls.crt", "TRITON_TLS_KEY_FILE": "/tmp/tls.key"}
    for kind in PROBES:
        spec[f"{kind}Probe"]["httpGet"]["scheme"] = "HTTPS"
    with running(bundle, as_kubelet(template, scratch, **files, **{key: "open-sesame"})) as pod:
        wait_for(lambda: all(pod.passes(template, kind) for kind in PROBES))
        embed = partial(pod.ask, 9000, "/v1/embeddings", "--data", EMBED, scheme="https")
        assert (embed()[0], embed("--oauth2-bearer", "open-sesame")[0]) == (401, 200)
        for port, route in ((8000, "/v2"), (8002, "/metrics"), (9000, "/metrics")):
            ask = partial(pod.ask, port, route, scheme="https")
            assert (ask()[0], ask("--oauth2-bearer", "open-sesame")[0]) == (401, 200)
            assert pod.ask(port, route)[0] == 0


def test_a_fetched_model_lives_on_the_volume_and_a_stop_drains(kubectl, bundle, scratch):
    template = apply(kubectl, "An image")["template"]
    write_tree(scratch / "tmp", python_model("slow", SLOW_ANSWER, "import time"))
    with running(bundle, as_kubelet(template, scratch)) as container:
        wait_for(lambda: container.passes(template, "readiness"))
        assert container.run("triton-runtime", "models", "add", "slow", "/tmp/slow").returncode == 0
    run("rm", "-r", scratch / "tmp")

    with running(bundle, as_kubelet(template, scratch, TRITON_MODEL="slow")) as container:
        wait_for(lambda: container.passes(template, "readiness"))
        command = ("runc", "--root", bundle / "state", "exec", "pod", "triton-infer", "[[7]]")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as request:
            wait_for((scratch / "tmp/asked").exists)
            container.stop()
            assert json.load(request.stdout)["outputs"][0]["data"] == [7]
        assert container.process.wait(template["spec"]["terminationGracePeriodSeconds"]) == 0


def as_kserve(kubectl, service):
    """The pod that KServe makes of our runtime and an InferenceService."""
    text = (CHECKOUT / "k8s/kserve/serving-runtime.yaml").read_text()
    runtime = yaml.safe_load(text.replace("{{.Name}}", service["metadata"]["name"]))
    model, spec = service["spec"]["predictor"]["model"], runtime["spec"]
    assert model["runtime"] == runtime["metadata"]["name"]
    assert model["modelFormat"]["name"] in (one["name"] for one in spec["supportedModelFormats"])
    pod = {"spec": {"containers": spec["containers"], "volumes": spec["volumes"]}}
    container = container_of(pod)
    assert container["name"] == "kserve-container"
    container["args"] = model.get("args", [])
    container["volumeMounts"] += [{"name": "fetched", "mountPath": "/mnt/models", "readOnly": True}]
    spec["volumes"] += [{"name": "fetched", "emptyDir": {}}]
    kubectl("apply", "-f", CHECKOUT / "k8s/namespace.yaml")
    return json.loads(admit(kubectl, pod).stdout)


def test_a_misspelt_field_of_a_container_is_refused(kubectl):
    pod = {"spec": {"containers": [{"name": "triton", "image": "triton", "comand": ["sh"]}]}}
    assert "comand" in admit(kubectl, pod, status=1).stderr


@pytest.mark.parametrize("form", ["huggingface", "onnx", "model", "repository"])
def test_the_serving_runtime_serves_what_kserve_has_fetched(
    kubectl, bundle, scratch, triton_env, form
):
    service = yaml.safe_load(documented("docs/kubernetes.md", "KServe", "yaml"))
    name, model = service["metadata"]["name"], service["spec"]["predictor"]["model"]
    model["modelFormat"]["name"] = form if form in ("huggingface", "onnx") else "triton"
    route, body = f"/v2/models/{name}/infer", json.dumps(tensors(7))
    if form == "huggingface":
        files = minilm_repository(triton_env) | {".cache/huggingface/.gitignore": "*"}
        route, body = "/v1/embeddings", json.dumps({"model": name, "input": "Hello"})
    elif form == "onnx":
        files = {"model.onnx": (CHECKOUT / "models/onnx_identity/1/model.onnx").read_bytes()}
    elif form == "model":
        files = python_model(".", "x")
    else:
        files = python_model("one", "x") | python_model("other", "x")
        model["args"], route = ["/mnt/models"], "/v2/models/other/infer"
    write_tree(scratch / "fetched", files)
    pod = as_kserve(kubectl, service)
    with running(bundle, as_kubelet(pod, scratch)) as container:
        wait_for(lambda: all(container.passes(pod, kind) for kind in PROBES))
        (port,) = container_of(pod)["ports"]
        status, text = container.ask(port["containerPort"], route, "--data", body)
        assert status == 200, text
        answer = json.loads(text)
        if form == "huggingface":
            assert len(answer["data"][0]["embedding"]) == 384
        else:
            assert answer["outputs"][0]["data"] == [7]
        container.stop()
        assert container.process.wait(30) == 0
