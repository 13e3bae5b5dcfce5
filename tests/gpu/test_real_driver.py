"""With NVIDIA's own libcuda, which loads with no card, and vLLM's own kernel compiler."""

import json
import re
from pathlib import Path

import pytest

from support import CHECKOUT, run, user_environment, write_tree
from support.nix import build, in_empty_root, last_path
from triton_dev import environments
from triton_runtime.host import driver
from triton_runtime.repository.engines import TORCH
from triton_runtime.settings.spelling import misspellings

pytestmark = pytest.mark.slow

# The package with the kernel compiler in vLLM's place, which spares gigabytes.
COMPILER_ALONE = f"""
with import {CHECKOUT} {{ }};
{{
  compiler = triton-vllm-backend.override (old: {{
    loadWheels = file: let all = old.loadWheels file; in all // {{ vllm = all.triton; }};
  }});
}}
"""
# As the backend starts its engine, and then what that does first on a GPU.
LAUNCH = """
import os, sys
sys.path.insert(0, sys.argv[1])
import vllm_child
variables = vllm_child._environment(None)
python = vllm_child._interpreter(variables)
os.execve(python, [python, sys.argv[2]], variables)
"""
COMPILE = """
import triton, triton.language as language
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaUtils

@triton.jit
def double(cell):
    language.store(cell, 2 * language.load(cell))

source = triton.compiler.ASTSource(double, {"cell": "*fp32"})
print(CudaUtils().load_binary, triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"][:4])
"""


def libraries(version):
    (library,) = environments.conda_prefix(f"driver-{version}").rglob(driver.CUDA)
    return library.parent


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    file = write_tree(tmp_path_factory.mktemp("compiler"), {"a.nix": COMPILER_ALONE}) / "a.nix"
    return last_path(build("--file", file, "compiler", link=file.with_name("result")))


def site_packages(package):
    return Path((package / "backends/vllm/child-python-path.txt").read_text().strip())


@pytest.mark.parametrize(("version", "cuda", "is_too_old"), [(575, 12, True), (595, 13, False)])
def test_doctor_reads_a_real_driver(triton_env, tmp_path, version, cuda, is_too_old):
    wheels = write_tree(
        tmp_path / "wheels", {TORCH.sign: "", "nvidia/cu13/lib/libcudart.so.13": ""}
    )
    write_tree(tmp_path / "flox/backends/pytorch", {"model.py": "", "python-path.txt": str(wheels)})
    variables = user_environment(
        tmp_path, LD_LIBRARY_PATH=libraries(version), FLOX_ENV=tmp_path / "flox"
    )
    # With no card, even on a host that has one.
    doctor = (
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        triton_env / "bin/triton-runtime",
        "doctor",
    )
    report = json.loads(run(*doctor, "--json", env=variables, status=1).stdout)
    assert (report["driver"]["version"][:3], report["driver"]["cuda"][0]) == (str(version), cuda)
    assert ("Install driver 580" in report["backends"]["pytorch"]["remark"]) == is_too_old
    assert any("CUDA cannot start: CUDA_ERROR_" in fault for fault in report["faults"])


def test_the_kernel_compiler_builds_its_launcher_and_a_kernel_in_an_empty_root(compiler, tmp_path):
    exposed = driver.expose(driver.find_libraries(str(libraries(595))), tmp_path)
    sandbox = in_empty_root(compiler, tmp_path, libraries(595))
    python = site_packages(compiler).parents[2] / "bin/python3"
    variables = {"HOME": str(tmp_path), "LD_LIBRARY_PATH": str(exposed), "PATH": "/usr/bin"}
    program = write_tree(tmp_path, {"compile.py": COMPILE}) / "compile.py"
    said = run(
        *sandbox, python, "-Bc", LAUNCH, compiler / "backends/vllm", program, env=variables
    ).stdout
    assert "ELF" in said
    assert "built-in function load_binary" in said


def test_its_variables_are_no_misspellings_of_ours(compiler):
    names = re.findall(r'"(TRITON_\w+)"', (site_packages(compiler) / "triton/knobs.py").read_text())
    assert len(names) > 20
    assert list(misspellings(dict.fromkeys(names, "1"))) == []
