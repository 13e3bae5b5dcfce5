"""Installs made with pip, each used from outside the checkout."""

import sys
import sysconfig
from pathlib import Path

import pytest

from support import CHECKOUT, echo, host_environment, run, serving, user_environment, write_tree
from triton_dev import conda, environments, pins

pytestmark = pytest.mark.slow


def pip_install(python, requirement, venv):
    """Constrained to our pins, so that a new release of a dependency cannot fail the test."""
    run(python, "-m", "venv", venv)
    versions = ("==".join(wheel["file"].split("-")[:2]) for wheel in pins.wheels(["server"]))
    (venv / "pins.txt").write_text("".join(f"{v}; python_version < '3.13'\n" for v in versions))
    install = ("install", "--no-compile", "--constraint", venv / "pins.txt", requirement)
    run(venv / "bin/pip", *install, env=host_environment())
    return venv


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    options = ("--no-deps", "--no-build-isolation", "--wheel-dir", directory)
    run(sys.executable, "-m", "pip", "wheel", *options, CHECKOUT)
    return next(directory.glob("*.whl"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_examples_are_served_with_no_setting(
    origin, wheel, repository_copy, triton_env, scratch
):
    from_git = f"triton-runtime[server] @ git+file://{repository_copy}"
    venv = pip_install(
        sys.executable, from_git if origin == "git" else f"{wheel}[server]", scratch / "v"
    )
    commands = {path.name for path in (triton_env / "bin").iterdir()} - {"tritonserver"}
    assert commands == {path.name for path in venv.glob("bin/triton-*")}

    with serving(venv, user_environment(scratch)) as client:
        for model in ("identity_fp32", "onnx_identity", "identity_ensemble"):
            assert echo(client, model) == [1, 2]
    assert not list(venv.glob("**/bundled/models/**/__pycache__"))


def assert_each_command_says(advice, command, home):
    for arguments in (["setup-backends"], ["serve"], ["demo", "--once"]):
        run(*command, "resolve-model", env=user_environment(home, TRITON_VERBOSITY=0))
        result = run(*command, *arguments, env=user_environment(home, TRITON_VERBOSITY=0), status=1)
        (line,) = result.stderr.splitlines()
        assert advice in line


def test_python_3_13_installs_and_says_what_to_do(wheel, scratch):
    python = environments.conda_prefix("too-new-python") / "bin/python3"
    venv = pip_install(python, f"{wheel}[server]", scratch / "venv")
    assert_each_command_says("in a Python 3.12 venv", [venv / "bin/triton-runtime"], scratch)


def test_a_python_with_no_shared_library_says_what_to_do(scratch):
    packages = pins.read(pins.CONDA)["environments"]["python"]
    conda.install([pin for pin in packages if "libpython" not in pin["file"]], scratch / "python")
    site_packages = Path(scratch, "python/lib/python3.12/site-packages")
    write_tree(site_packages, {"installed.pth": sysconfig.get_path("purelib")})
    command = [scratch / "python/bin/python3", "-I", "-m", "triton_runtime"]
    assert_each_command_says("apt install libpython3.12", command, scratch)
