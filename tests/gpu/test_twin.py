"""The checks for a borrowed GPU, run on the CPU, so that they are known to work when one comes."""

import pytest

from support import CHECKOUT, host_environment, run
from triton_dev import environments, pins
from triton_dev.gpu_kit import KIT

pytestmark = pytest.mark.slow


def test_the_kit_is_small_and_needs_only_pytorch_and_transformers():
    run(CHECKOUT / "scripts/gpu-kit", env=host_environment())
    tracked = run("git", "ls-files", "-z", cwd=CHECKOUT).stdout.split("\0")
    files = [KIT, *(CHECKOUT / name for name in tracked)]
    assert sum(file.stat().st_size for file in files if file.is_file()) < 60 * 10**6

    wheels = list(pins.read(pins.TRANSFORMERS)["wheels"].values())
    python = environments.venv("beside", wheels, environments.cpu_torch()) / "bin/python"
    checks = (CHECKOUT / "scripts/test", "--gpu", "--beside", python, "--on-cpu")
    variables = {n: v for n, v in host_environment().items() if not n.startswith("PYTEST_")}
    # With no network, and loopback of its own.
    said = run("bwrap", "--dev-bind", "/", "/", "--unshare-net", *checks, env=variables).stdout
    assert "ours / PyTorch" in said
    assert " passed" in said
    assert "skipped" not in said
