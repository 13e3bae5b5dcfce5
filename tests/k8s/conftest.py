"""A real API server with no nodes, and the image."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from support import run, user_environment, wait_for
from support.ports import own_ports
from triton_dev.environments import conda_prefix
from triton_runtime.base.process import Command

TOKEN = "a-token-for-the-test"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    root, tools = tmp_path_factory.mktemp("cluster"), conda_prefix("kubernetes") / "bin"
    client, peer, port = own_ports(3)
    (root / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", root / "accounts.key", "2048")
    etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    commands = [
        [
            *(tools / "etcd", f"--data-dir={root}/etcd"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        ],
        [
            *(tools / "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={root}"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={root}/tokens", "--service-cluster-ip-range=10.0.0.0/24"),
            "--service-account-issuer=test",
            f"--service-account-key-file={root}/accounts.key",
            f"--service-account-signing-key-file={root}/accounts.key",
            # No controller is here to make the default account.
            "--disable-admission-plugins=ServiceAccount",
        ],
    ]
    base = [tools / "kubectl", f"--server=https://127.0.0.1:{port}", f"--token={TOKEN}"]
    base += [f"--certificate-authority={root}/apiserver.crt"]
    environment = user_environment(root)

    def call(*arguments, document=None, status=0):
        text = document and json.dumps(document)
        return run(*base, *arguments, input=text, env=environment, status=status)

    with ExitStack() as stack:
        log = stack.enter_context((root / "log").open("wb"))
        servers = [stack.enter_context(Command(c, environment).running(log, 0)) for c in commands]

        def is_ready():
            assert all(server.poll() is None for server in servers), (root / "log").read_text()
            asking = [*base, "get", "--raw=/readyz"]
            return not subprocess.run(asking, env=environment, capture_output=True).returncode

        wait_for(is_ready)
        yield call


@pytest.fixture(scope="module")
def image(triton_env, tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    command = (triton_env / "bin/triton-runtime", "bundle", "image", triton_env, root / "a.oci")
    digest = run(*command, env=user_environment(root, PATH=os.environ["PATH"])).stdout.strip()
    yield root / "a.oci", digest
    shutil.rmtree(root)
