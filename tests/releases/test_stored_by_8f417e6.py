"""What release 8f417e6 stored for its users, which every later commit must open whole.

Its own commands wrote all that is in the archive, under /srv. `listed.json` is what its
`models list` printed, and `sources` is what the models were added from.
"""

import json
import os
import re
import shlex
import shutil

import pytest

from support import SAMPLES, run, user_environment, write_tree
from support.commands import contents
from support.hosts import ISOLATED
from support.nix import copy_checkout, nix


@pytest.fixture
def stored(scratch):
    run("tar", "-xf", SAMPLES / "8f417e6/stored.tar.gz", "-C", scratch)
    return scratch


@pytest.fixture
def shell(triton_env, stored, tmp_path):
    """With the files where they were, and an upgraded profile."""
    (stored / "profile").symlink_to(triton_env)
    environment = user_environment(
        tmp_path,
        PATH=f"/srv/profile/bin:{os.environ['PATH']}",
        TRITON_MODEL_REPOSITORY="/srv/models",
        TRITON_MODEL_STATE_DIR="/srv/state",
        TRITON_SKIP_GPU_CHECK=1,
    )
    isolated = (*ISOLATED, "--unshare-pid", "--proc", "/proc", "--tmpfs", "/dev/shm")
    command = (*isolated, "--bind", stored, "/srv", "--chdir", "/srv", "bash", "-ec")
    return lambda script: run(*command, script, env=environment).stdout


def answers(text):
    return [json.loads(line)["outputs"][0]["data"] for line in text.splitlines()]


def test_the_store_keeps_its_content_history_and_hold(shell, stored):
    before = contents(stored / "models")
    shell("triton-runtime models verify; triton-resolve-model; triton-runtime models gc")
    assert contents(stored / "models") == before
    now = json.loads(shell("triton-runtime models list --json"))["models"]
    then = json.loads((stored / "listed.json").read_text())["models"]
    assert [old.items() <= new.items() for old, new in zip(then, now, strict=True)] == [True] * 6

    shell("triton-runtime models rollback m; triton-runtime models rollback scale")
    assert "x * 3" in (stored / "models/b/1/model.py").read_text()
    assert "x * 2" in (stored / "models/scale/1/model.py").read_text()
    shell("triton-runtime models add scale sources/scale; triton-runtime models verify")
    assert "x * 4" in (stored / "models/scale/1/model.py").read_text()


def test_the_env_file_starts_a_server_with_no_new_resolve(shell):
    said = shell("""
        export TRITON_MODEL=scale TRITON_MODEL_CONTROL_MODE=explicit TRITON_SERVE_WAIT_FOR_READY=1
        triton-serve -- --load-model=scale >&2
        triton-infer [[1]]
    """)
    assert answers(said) == [[3]]


def test_the_units_bring_back_what_the_director_had_loaded(shell, stored):
    units = (stored / f"director/systemd/triton{name}.service" for name in ("@", "-director"))
    lines = (re.search("ExecStart=(.*)", unit.read_text())[1] for unit in units)
    instance, router = (shlex.join(shlex.split(line.replace("%i", "cpu"))) for line in lines)
    said = shell(f"""
        {instance} >&2 & {router} >&2 &
        export TRITON_DIRECTOR_URL=http://127.0.0.1:7990
        until triton-runtime director status >&2; do ((SECONDS < 120)); sleep 0.5; done
        triton-infer -m m [[1]]; triton-infer -m graph [[1]]
    """)
    assert answers(said) == [[10], [7]]


def test_the_bundle_installs(shell, stored):
    shell("triton-runtime bundle install sample.bundle --trust release.public --store /srv/root")
    mount = ("bwrap", "--dev-bind", "/", "/", "--bind", stored / "root/nix", "/nix")
    installed = "/nix/var/nix/profiles/triton/share/models/b/1/model.py"
    assert "x * 5" in run(*mount, "cat", installed).stdout


def test_the_pins_evaluate(stored):
    checkout = copy_checkout(write_tree(stored / "checkout", {}))
    shutil.copytree(stored / "pkgs/triton-model-small", checkout / "pkgs/triton-model-small")
    shutil.copy(stored / "pkgs/server.json", checkout / "nix/pins")
    wanted = "[ triton-model-small triton-tensorrt-backend ]"
    expression = f"with import {checkout} {{ }}; {wanted} ++ wheelsFrom {stored}/pkgs/wheels.json"
    derivations = nix("nix-instantiate", "--expr", expression).stdout.split()
    assert [path.split("-", 1)[1] for path in derivations] == [
        "triton-model-small-0.drv",
        "triton-tensorrt-backend-2.66.0.drv",
        "six-1.17.0.drv",
    ]
    inputs = nix("nix-store", "--query", "--requisites", derivations[0]).stdout
    assert "model_quantized.onnx" in inputs
