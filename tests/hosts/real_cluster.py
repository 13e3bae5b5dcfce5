"""The overlay on a real cluster of one node. scripts/test --hosts runs this, as root."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import CHECKOUT, cluster, wait_for, write_tree
from support.machines import IMAGE, Machine

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
"""
NETWORK = {"cniVersion": "1.0.0", "name": "pods", "type": "ptp"}
NETWORK["ipam"] = {"type": "host-local", "subnet": "10.88.0.0/24"}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "evictionHard": {"nodefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
}
# In its user namespace it cannot change the kernel's settings.
PROXY = ("--proxy-mode=nftables", "--conntrack-max-per-core=0", "--bind-address=10.88.0.1")
PROXY += ("--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
# Three pods must fit on two cores.
SMALL = {"op": "remove", "path": "/spec/template/spec/containers/0/resources"}


def volume(name):
    spec = {"capacity": {"storage": "50Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec["hostPath"] = {"path": f"/srv/{name}"}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": spec,
    }


def start_cluster(machine):
    """It can reach no registry. Afterwards the machine has `kubectl`."""
    tools, root = cluster.tools(), Path("/srv/cluster")
    volumes = [f"models-{number}" for number in range(4)]
    files = {
        "etc/containerd/config.toml": CONTAINERD,
        "etc/cni/net.d/pods.conf": json.dumps(NETWORK),
        "srv/cluster/kubelet.json": json.dumps(KUBELET),
        "srv/cluster/volumes.yaml": yaml.safe_dump_all(map(volume, volumes)),
        "usr/bin/kubectl": tools / "kubectl",
    }
    cluster.write_credentials(write_tree(machine.tree, files) / "srv/cluster")
    servers, _ = cluster.control_plane(root, 2379, 2380, 6443)

    def start(*commands):
        lines = (f"systemd-run -p Delegate=yes {shlex.join(map(str, one))}" for one in commands)
        machine.run("\n".join(lines))

    start(*servers)
    machine.run(f"""
        kubectl config set-cluster c --server=https://127.0.0.1:6443 \
            --certificate-authority={root}/apiserver.crt
        kubectl config set-credentials admin --token={cluster.TOKEN}
        kubectl config set-context c --cluster=c --user=admin --namespace=triton
        kubectl config use-context c
        ip address add 10.88.0.1/32 dev lo; ip route add {cluster.SERVICES} dev lo src 10.88.0.1
        (cd /srv; install -d -m 1777 {" ".join(volumes)}); systemctl start containerd
        export STORAGE_DRIVER=vfs
        tar -C /usr/bin -c catatonit |
            podman import -c 'CMD ["/catatonit", "-P"]' - localhost/pause:1
        podman save localhost/pause:1 | ctr -n k8s.io images import -
        ctr -n k8s.io images import triton.oci
        ctr -n k8s.io images tag {IMAGE} {IMAGE.replace("localhost", "registry.example")}
    """)
    machine.wait_until("kubectl get --raw=/readyz")
    config = "--kubeconfig=/root/.kube/config"
    alone = (config, "--leader-elect=false", "--secure-port=0")
    node = (config, "--hostname-override=node")
    start(
        (tools / "kube-controller-manager", *alone),
        (tools / "kube-scheduler", *alone),
        (tools / "kubelet", *node, f"--config={root}/kubelet.json", "--node-ip=10.88.0.1"),
        (tools / "kube-proxy", *node, *PROXY),
    )
    machine.run(f"kubectl apply -f {root}/volumes.yaml")


@pytest.fixture
def machine(media, scratch):
    # In a user namespace, the kubelet leaves the kernel's settings alone.
    options = ("--private-users=identity", f"--bind-ro={cluster.tools().parent}")
    with Machine(scratch, media, *options) as booted:
        start_cluster(booted)
        yield booted


def get(machine, what):
    return json.loads(machine.run(f"kubectl get {what} --output=json").stdout)


def settled_pods(machine):
    """Their addresses by name, once there are just two, and the service leads to both."""
    machine.run("kubectl rollout status deployment/triton --timeout=10m")
    ready = "kubectl get deployment/triton --output=jsonpath={.status.readyReplicas}"
    machine.wait_until(f'[ "$({ready})" = 2 ] && [ $(kubectl get pods -o name | wc -l) = 2 ]')
    pods = {one["metadata"]["name"]: one["status"] for one in get(machine, "pods")["items"]}
    for status in pods.values():
        assert status["containerStatuses"][0]["restartCount"] == 0
        machine.wait_until(f"nft list table ip kube-proxy | grep -F 'to {status['podIP']}:9000'")
    return {name: status["podIP"] for name, status in pods.items()}


def answered_by(machine, address):
    page = machine.run(f"curl --silent --fail {address}:9000/metrics").stdout
    counts = (line for line in page.splitlines() if line.startswith("triton_gateway_requests_"))
    return sum(float(line.split()[-1]) for line in counts if 'model="minilm"' in line)


def test_a_rolling_update_of_two_replicas_under_load_fails_no_request(machine):
    # With no adapter the autoscaler has no metric, and keeps to its minimum of two.
    small = {"target": {"kind": "Deployment"}, "patch": json.dumps([SMALL])}
    cluster.overlay(machine.tree / "srv/k8s", "autoscaler", patches=[small])
    machine.run("kubectl apply -k /srv/k8s")
    old = settled_pods(machine)
    assert len([one for one in machine.tree.glob("srv/models-*") if any(one.iterdir())]) == 2

    def await_load(pods):
        wait_for(lambda: all(answered_by(machine, address) > 50 for address in pods.values()))

    service = get(machine, "service/triton")["spec"]["clusterIP"]
    command = (*machine.on_its_network, sys.executable, "-m", "support.steady_load", service)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=CHECKOUT / "tests", **pipes) as load:
        await_load(old)
        machine.run("kubectl rollout restart deployment/triton")
        new = settled_pods(machine)
        await_load(new)
        clients = json.loads(load.communicate()[0])

    print(*clients, sep="\n")
    assert not old.keys() & new.keys()
    assert [failure for client in clients for failure in client["failures"]] == []
    assert {client["kind"] for client in clients} == {"fresh", "openai", "kserve", "grpc"}
    for client in clients:
        assert client["answers"] > 30
        assert client["connections"] > 1
        # It began on an old pod and ended on a new one, and may have tried the other old one.
        assert client["kind"] in ("fresh", "grpc") or client["connections"] <= 3
