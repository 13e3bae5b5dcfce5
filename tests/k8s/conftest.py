"""A real API server with no nodes, and the image."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from support import cluster, run, user_environment, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.process import Command


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    cluster.write_credentials(root := tmp_path_factory.mktemp("cluster"))
    commands, base = cluster.control_plane(root, *reserve_ports(3))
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
