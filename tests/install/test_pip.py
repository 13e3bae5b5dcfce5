"""Installs made with pip, each used from outside the checkout."""

import json
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata

from support import CHECKOUT, echo, host_environment, run, user_environment, write_tree
from support.manual import broken_links
from support.servers import serving
from triton_dev import conda, environments, pins

pytestmark = pytest.mark.slow


def pip_install(python, requirement, venv):
    """Constrained to our pins, so that a new release of a dependency cannot fail the test."""
    run(python, "-m", "venv", venv)
    versions = ("==".join(wheel["file"].split("-")[:2]) for wheel in pins.wheels(["server"]))
    free = ("numpy=", "ml_dtypes=", "tokenizers=")
    (venv / "pins.txt").write_text("".join(f"{v}\n" for v in versions if not v.startswith(free)))
    install = ("install", "--no-compile", "--constraint", venv / "pins.txt", *requirement)
    run(venv / "bin/pip", *install, env=host_environment())
    return venv


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    options = ("--no-deps", "--no-build-isolation", "--wheel-dir", directory)
    run(sys.executable, "-m", "pip", "wheel", *options, CHECKOUT)
    return next(directory.glob("*.whl"))


@pytest.mark.parametrize(("origin", "python"), [("wheel", "3.13"), ("git", "3.11")])
def test_the_examples_are_served_with_no_setting(
    origin, python, wheel, repository_copy, triton_env, scratch
):
    from_git = f"triton-runtime[server] @ git+file://localhost{repository_copy}"
    requirement = from_git if origin == "git" else f"{wheel}[server]"
    interpreter = environments.conda_prefix(f"python-{python}") / "bin/python3"
    venv = pip_install(interpreter, [requirement, "numpy>=2", "tokenizers<1"], scratch / "v")
    commands = {path.name for path in (triton_env / "bin").iterdir()} - {"tritonserver"}
    assert commands == {path.name for path in venv.glob("bin/triton-*")}

    page = Path(run(venv / "bin/triton-runtime", "manual", "tutorial").stdout.strip())
    assert page.is_relative_to(venv)
    assert broken_links(page.parents[1]) == []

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


def test_the_extras_resolve_beside_the_current_frameworks(wheel):
    """Without PyPI's PyTorch, which is several gigabytes."""
    wanted = (f"{wheel}[server,forest]", "numpy>=2", "scikit-learn>=1.10", "transformers>=5.27")
    options = ("--dry-run", "--ignore-installed", "--quiet", "--report=-")
    report = run(sys.executable, "-m", "pip", "install", *options, *wanted, env=host_environment())
    names = {item["metadata"]["name"] for item in json.loads(report.stdout)["install"]}
    assert {"onnxruntime", "treelite", "transformers"} <= names
    assert "nvidia-pytriton" not in names


def test_the_extras_take_a_pytorch_that_loads_torchscript(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        required = Metadata.from_email(archive.read(name), validate=False).requires_dist
    (torch,) = (requirement for requirement in required if requirement.name == "torch")
    assert list(torch.specifier.filter(["2.13.0", "2.15.1", "2.16.0"])) == ["2.13.0", "2.15.1"]
    assert "sentence-transformers" in {requirement.name for requirement in required}


def test_a_python_with_no_shared_library_says_what_to_do(scratch):
    packages = pins.read(pins.CONDA)["environments"]["python"]
    conda.install([pin for pin in packages if "libpython" not in pin["file"]], scratch / "python")
    site_packages = Path(scratch, "python/lib/python3.12/site-packages")
    write_tree(site_packages, {"installed.pth": sysconfig.get_path("purelib")})
    command = [scratch / "python/bin/python3", "-I", "-m", "triton_runtime"]
    assert_each_command_says("apt install libpython3.12", command, scratch)
