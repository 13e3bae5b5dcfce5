import json
import re
import signal
import subprocess

import pytest

from support import (
    CHECKOUT,
    host_environment,
    python_model,
    run,
    user_environment,
    wait_for,
    write_tree,
)
from triton_runtime.client.http import Client


def demo_once(triton_env, root, models, status):
    """The demo, with the real backends and only these models."""
    write_tree(root, {"env/backends": triton_env / "backends"})
    write_tree(root / "env/share/models", models)
    environment = user_environment(root, FLOX_ENV=root / "env")
    return run(triton_env / "bin/triton-runtime", "demo", "--once", env=environment, status=status)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_script_serves_its_curl_lines_until_stopped(triton_env, tmp_path, stop):
    environment = host_environment(TMPDIR=tmp_path)
    with subprocess.Popen(
        [CHECKOUT / "scripts/demo"], env=environment, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            shown = ""
            while "Ctrl-C" not in shown:
                line = demo.stdout.readline()
                assert line, shown
                shown += line
            assert re.search(r"closest to .*\n +0\.\d\d +Copy the packages", shown)
            curl = re.search(r"curl .*", shown)[0]
            answer = run("bash", "-c", curl, env=user_environment(tmp_path)).stdout
            assert json.loads(answer)["outputs"][0]["shape"] == [1, 384]
        finally:
            demo.send_signal(stop)
    client = Client("127.0.0.1", int(re.search(r"127.0.0.1:(\d+)", shown)[1]))
    wait_for(lambda: not client.is_ready())
    if stop == signal.SIGINT:
        assert demo.returncode == 0
        assert not list(tmp_path.glob("triton-demo-*"))


@pytest.mark.slow
def test_the_script_works_without_nix():
    shown = run(CHECKOUT / "scripts/demo", "--once", "--without-nix", env=host_environment()).stdout
    assert re.search(r"minilm: closest to .*\n +0\.\d\d +Copy the packages", shown)
    assert "identity_ensemble: [1.5, 2.5, -3.0, 4.0] -> [1.5, 2.5, -3.0, 4.0]" in shown


def test_a_wrong_answer_fails_it(triton_env, tmp_path):
    example = CHECKOUT / "models/identity_fp32/example.json"
    models = python_model("a", "x") | python_model("b", "x * 2") | {"b/example.json": example}
    result = demo_once(triton_env, tmp_path, models, status=1)
    assert "a: answers a made-up request with OUTPUT0 [1, 1]" in result.stdout
    assert "error: b failed its example: its OUTPUT0 is [3.0, 5.0, -6.0, 8.0]" in result.stderr


def test_a_model_that_cannot_load_is_named(triton_env, tmp_path):
    result = demo_once(triton_env, tmp_path, python_model("a", "x", "import absent"), status=1)
    assert re.search(r"failed to load 'a'.*No module named 'absent'", result.stderr)
