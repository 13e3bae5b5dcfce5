"""The command lines of a real API server on loopback, and the overlay to give it."""

import shutil

import yaml

from support import CHECKOUT, run
from triton_dev.environments import conda_prefix

TOKEN = "a-token-for-the-test"
SERVICES = "10.0.0.0/24"


def tools():
    return conda_prefix("kubernetes") / "bin"


def overlay(directory, *components, **more):
    """A copy of k8s/, in which a user has taken the comment off these components."""
    file = shutil.copytree(CHECKOUT / "k8s", directory) / "kustomization.yaml"
    text = file.read_text()
    for name in components:
        assert f"# - {name}\n" in text
        text = text.replace(f"# - {name}\n", f"- {name}\n")
    file.write_text(yaml.safe_dump(yaml.safe_load(text) | more))
    return directory


def write_credentials(root):
    (root / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", root / "accounts.key", "2048")


def control_plane(root, client, peer, port):
    """Those of etcd and the API server, and the start of kubectl's."""
    etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    commands = [
        [
            *(tools() / "etcd", f"--data-dir={root}/etcd"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        ],
        [
            *(tools() / "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={root}"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={root}/tokens", f"--service-cluster-ip-range={SERVICES}"),
            "--service-account-issuer=test",
            f"--service-account-key-file={root}/accounts.key",
            f"--service-account-signing-key-file={root}/accounts.key",
            # No controller is here to make the default account.
            "--disable-admission-plugins=ServiceAccount",
        ],
    ]
    base = [tools() / "kubectl", f"--server=https://127.0.0.1:{port}", f"--token={TOKEN}"]
    base += [f"--certificate-authority={root}/apiserver.crt"]
    return commands, base
