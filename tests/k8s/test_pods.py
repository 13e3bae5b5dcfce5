"""The manifests on a real API server, and their pod in runc, in place of a kubelet."""

import filecmp
import json
import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from support import CHECKOUT, QUIET, python_model, run, user_environment, wait_for, write_tree
from support.manual import documented
from triton_runtime.base.process import Command
from triton_runtime.serving.supervisor.server import DRAIN_MARGIN_SECONDS

pytestmark = pytest.mark.slow

TRITON_DRAIN_SECONDS = 30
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


def container_of(template):
    (container,) = template["spec"]["containers"]
    return container


def admit(kubectl, template, status=0):
    pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "triton"}}
    return kubectl("create", "-n=triton", "--dry-run=server", "-f-", document=pod, status=status)


class Container:
    def __init__(self, state, process):
        self._runc, self.process = ("runc", "--root", state), process

    def run(self, *command):
        return subprocess.run(
            [*self._runc, "exec", "pod", *command], capture_output=True, text=True
        )

    def passes(self, probe):
        assert self.process.poll() is None
        return self.run(*probe["exec"]["command"]).returncode == 0

    def processes(self, name):
        found = psutil.Process(self.process.pid).children(recursive=True)
        return [process for process in found if process.name().startswith(name[:15])]

    def stop(self):
        run(*self._runc, "kill", "pod", "TERM")


@contextmanager
def running(bundle, change=lambda config: None):
    """Its network is its own, with only loopback."""
    config = json.loads((bundle / "image.json").read_text())
    config["process"]["terminal"] = False
    config["process"]["env"] += [f"{name}={value}" for name, value in QUIET.items()]
    config["mounts"] = [m for m in config["mounts"] if not m["destination"].startswith("/sys")]
    config["linux"].pop("resources", None)
    change(config)
    (bundle / "config.json").write_text(json.dumps(config))
    runc = ("runc", "--root", bundle / "state")
    command = Command([*runc, "run", "--bundle", bundle, "pod"])
    with (bundle / "log").open("wb") as log, command.running(log) as process:
        try:
            yield Container(bundle / "state", process)
        finally:
            print((bundle / "log").read_text())
            if process.poll() is None:
                run(*runc, "kill", "pod", "KILL")


def as_kubelet(template, volumes, **variables):
    pod, container = template["spec"], container_of(template)
    identity = pod["securityContext"]

    def change(config):
        given = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
        inherited = dict(entry.split("=", 1) for entry in config["process"]["env"])
        config["process"] |= {
            "args": container["command"],
            "env": [f"{name}={value}" for name, value in (inherited | given | variables).items()],
            "user": {"uid": identity["runAsUser"], "gid": identity["runAsGroup"]},
            "capabilities": {},
            "noNewPrivileges": not container["securityContext"]["allowPrivilegeEscalation"],
        }
        config["root"]["readonly"] = container["securityContext"]["readOnlyRootFilesystem"]
        for mount in container["volumeMounts"]:
            source = write_tree(volumes / mount["name"], {})
            os.chown(source, 0, identity["fsGroup"])
            source.chmod(0o2775)
            bind = {"type": "bind", "source": str(source), "options": ["rbind"]}
            config["mounts"].append(bind | {"destination": mount["mountPath"]})

    return change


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


def test_the_image_serves_by_itself_as_a_user_other_than_root(bundle):
    with running(bundle) as container:
        wait_for(lambda: container.passes({"exec": {"command": ["triton-runtime", "status"]}}))
        answer = json.loads(container.run("triton-infer", "Hello").stdout)
        assert answer["outputs"][0]["shape"] == [1, 384]
        assert [server.uids().effective for server in container.processes("tritonserver")] == [
            65532
        ]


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
    gateway_then_triton = 2 * TRITON_DRAIN_SECONDS + DRAIN_MARGIN_SECONDS
    assert pod["terminationGracePeriodSeconds"] > pause + gateway_then_triton

    with running(bundle, as_kubelet(template, scratch)) as container:
        assert not container.passes(spec["startupProbe"])
        wait_for(lambda: container.passes(spec["startupProbe"]))
        assert container.passes(spec["readinessProbe"])
        assert "embedding" in container.run("triton-infer", "Hello").stdout

        # Until it says so, the supervisor would take a fault for a failed start, and exit.
        wait_for(lambda: "Triton is ready" in (bundle / "log").read_text())
        # With the supervisor held still, a fault lasts long enough to be seen.
        (server,) = container.processes("tritonserver")
        server.parent().send_signal(signal.SIGSTOP)
        container.processes("triton_python_backend_stub")[0].kill()
        wait_for(lambda: not container.passes(spec["readinessProbe"]))
        assert container.passes(spec["livenessProbe"])
        supervisor = server.parent()
        server.kill()
        wait_for(lambda: not container.passes(spec["livenessProbe"]))
        supervisor.send_signal(signal.SIGCONT)
        wait_for(lambda: container.passes(spec["readinessProbe"]))


def test_a_fetched_model_lives_on_the_volume_and_a_stop_drains(kubectl, bundle, scratch):
    template = apply(kubectl, "An image")["template"]
    ready = container_of(template)["readinessProbe"]
    write_tree(scratch / "tmp", python_model("slow", SLOW_ANSWER, "import time"))
    with running(bundle, as_kubelet(template, scratch)) as container:
        wait_for(lambda: container.passes(ready))
        assert container.run("triton-runtime", "models", "add", "slow", "/tmp/slow").returncode == 0
    run("rm", "-r", scratch / "tmp")

    with running(bundle, as_kubelet(template, scratch, TRITON_MODEL="slow")) as container:
        wait_for(lambda: container.passes(ready))
        command = ("runc", "--root", bundle / "state", "exec", "pod", "triton-infer", "[[7]]")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as request:
            wait_for((scratch / "tmp/asked").exists)
            container.stop()
            assert json.load(request.stdout)["outputs"][0]["data"] == [7]
        assert container.process.wait(template["spec"]["terminationGracePeriodSeconds"]) == 0
