"""The ways into both bases. The nixpkgs one is evaluated and built against a stand-in."""

import json
import shutil
from pathlib import Path

import pytest

from support import CHECKOUT, run, user_environment, write_tree
from support.nix import build, closure, last_path, nix
from triton_build import elf
from triton_dev import inputs
from triton_dev.nix import Store
from triton_runtime.base.files import names_in

pytestmark = pytest.mark.slow

PACKAGES = [
    "triton-env",
    "triton-env-torch",
    "triton-forest-backend",
    "triton-model-minilm",
    "triton-model-smollm2",
    "triton-onnxruntime-backend",
    "triton-onnxruntime-backend-cuda",
    "triton-python-backend",
    "triton-server",
    "triton-tensorrt-backend",
    "triton-torch-backend",
    "triton-torch-backend-cuda",
    "triton-transformers-backend",
    "triton-transformers-backend-cuda",
    "triton-transformers-backend-torch",
    "triton-transformers-backend-torch-cuda",
    "triton-vllm-backend",
]

ALL_TOGETHER = """
let
  triton = import CHECKOUT { };
  light = {
    mkBackend = given: triton.mkBackend (given // { wheels = [ ]; childWheels = [ ]; });
    fetchHub = file: builtins.mapAttrs (_: _: builtins.toFile "empty" "") (triton.fetchHub file);
  };
  lighten = name: package:
    if builtins.match ".*(vllm|cuda|torch|forest).*" name != null then
      package.override { inherit (light) mkBackend; }
    else if name == "triton-model-smollm2" then
      package.override { inherit (light) fetchHub; }
    else
      package;
  # tests/shipping merges the first with the rest, and the second is a merge of some.
  unpinned = builtins.removeAttrs triton.packages [ "triton-tensorrt-backend" "triton-env-torch" ];
  packages = builtins.attrValues (builtins.mapAttrs lighten unpinned);
in
{ all = triton.mkEnv { paths = packages; }; }
"""


def test_every_way_into_the_offline_base_agrees(triton_env, repository_copy, tmp_path):
    nix("nix-build", repository_copy, "-A", "triton-env", "--out-link", tmp_path / "classic")
    flake = f"{repository_copy}#offline.triton-env"
    nix("nix", "build", "--offline", flake, "--out-link", tmp_path / "flake")
    assert (tmp_path / "classic").resolve() == (tmp_path / "flake").resolve() == triton_env


def test_every_package_has_what_a_catalog_shows():
    describe = "builtins.mapAttrs (_: package: { inherit (package) pname version meta; })"
    arguments = ("--json", "--file", CHECKOUT / "default.nix", "packages", "--apply", describe)
    packages = json.loads(nix("nix", "eval", *arguments).stdout)
    assert list(packages) == PACKAGES
    unfree = set()
    for name, package in packages.items():
        assert (package["pname"], package["version"] != "0") == (name, True)
        assert package["meta"]["description"]
        licenses = package["meta"]["license"]
        licenses = licenses if isinstance(licenses, list) else [licenses]
        assert "Apache-2.0" in [found.get("spdxId") for found in licenses], name
        unfree |= {name for found in licenses if not found["free"]}
    assert unfree == {name for name in PACKAGES if "model" not in name} - {
        "triton-forest-backend",
        "triton-onnxruntime-backend",
        "triton-transformers-backend",
    }


def test_a_bare_nix_build_says_how_to_get_an_input(repository_copy, scratch):
    command = Store(scratch).command("nix-build", repository_copy, "-A", "triton-server")
    result = run("bash", "-c", f"! {command} --no-out-link")
    assert "this input is not in the store; scripts/build fetches it" in result.stderr


@pytest.fixture(scope="module")
def stand_ins(triton_env, tmp_path_factory):
    """Flags that replace the flake's inputs."""
    root = tmp_path_factory.mktemp("stand-ins")
    shutil.copytree(Path(__file__).with_name("stand-ins"), root, dirs_exist_ok=True)
    (runtime,) = (path for path in closure(triton_env) if path.endswith("-triton-base"))
    files = {"runtime": runtime}
    for item in inputs.of(Store(), Store().instantiate("triton-env", CHECKOUT / "default.nix")):
        if item.is_tree:
            seed = item.store_path
        else:
            url = "https://huggingface.co/{repo}/resolve/{revision}/{path}"
            name = item.pin.get("file") or url.format(**item.pin)
            files[f"{name} {item.pin['sha256']}"] = item.store_path

    # A patchelf that runs by itself, as nixpkgs' does.
    patchelf = write_tree(root, {"patchelf/bin/patchelf": Path(seed, "bin/patchelf").read_bytes()})
    (patchelf / "patchelf/bin/patchelf").chmod(0o755)
    loader = f"{runtime}/lib/ld-linux-x86-64.so.2"
    from_seed = [loader, "--library-path", f"{seed}/lib", f"{seed}/bin/patchelf"]
    elf.relocate(root / "patchelf", elf.Toolchain(from_seed, loader, [f"{runtime}/lib"]))
    files["patchelf"] = nix("nix-store", "--add", root / "patchelf").stdout.strip()

    (root / "nixpkgs/files.json").write_text(json.dumps(files))
    inputs_replaced = {
        "nixpkgs": "nixpkgs",
        "nixpkgs-poetry2nix": "nixpkgs",
        "poetry2nix": "poetry2nix",
    }
    flags = ["--impure", "--offline", "--no-write-lock-file"]
    for name, directory in inputs_replaced.items():
        flags += ["--override-input", name, f"path:{root / directory}"]
    return flags


def test_the_nixpkgs_adapter_builds_a_working_server(
    stand_ins, repository_copy, triton_env, tmp_path
):
    result = tmp_path / "result"
    nix("nix", "build", *stand_ins, f"{repository_copy}#triton-env", "--out-link", result)
    assert result.resolve() != triton_env
    demo = run(result / "bin/triton-runtime", "demo", "--once", env=user_environment(tmp_path))
    assert "minilm: closest to" in demo.stdout


def test_each_flox_entry_is_the_flakes_package(stand_ins, repository_copy):
    entries = sorted((repository_copy / ".flox/pkgs").iterdir())
    assert sorted(entry.stem for entry in entries) == PACKAGES
    nixpkgs = stand_ins[stand_ins.index("nixpkgs") + 1].removeprefix("path:")
    pkgs = f"((import {nixpkgs}/flake.nix).outputs null).legacyPackages.x86_64-linux"
    for entry in entries:
        # The stand-in has the inputs of triton-env alone.
        attribute = "drvPath" if entry.stem in ("triton-env", "triton-server") else "pname"
        called = f"(import {entry} {{ pkgs = {pkgs}; }}).{attribute}"
        flake = f"{repository_copy}#{entry.stem}.{attribute}"
        through_flox = nix("nix", "eval", "--impure", "--expr", called).stdout
        assert through_flox == nix("nix", "eval", *stand_ins, flake).stdout


def test_all_packages_install_together(tmp_path):
    """Then any set of them does. Large wheels and weights are left out: they are never merged."""
    expression = tmp_path / "all.nix"
    expression.write_text(ALL_TOGETHER.replace("CHECKOUT", str(CHECKOUT)))
    merged = last_path(build("--file", expression, "all", link=tmp_path / "result"))
    assert {"fil", "onnxruntime", "python", "pytorch", "vllm"} <= set(names_in(merged / "backends"))
    assert {"minilm", "smollm2"} <= {path.name for path in (merged / "share/models").iterdir()}


def test_the_other_flake_outputs_evaluate(stand_ins, repository_copy):
    def evaluate(attribute, function="value: value"):
        flake = f"{repository_copy}#{attribute}"
        return json.loads(
            nix("nix", "eval", *stand_ins, "--json", flake, "--apply", function).stdout
        )

    names = "builtins.attrNames"
    assert evaluate("packages.x86_64-linux", names) == sorted(
        [*PACKAGES, "default", "triton-runtime-py"]
    )
    assert evaluate("offline.packages", names) == PACKAGES
    functions = ["fetchHub", "mkBackend", "mkEnv", "mkModel", "wheelsFrom"]
    assert evaluate("lib.offline", names) == functions
    assert evaluate("lib", names) == sorted([*functions, "offline"])
    assert "shellcheck" in evaluate("devShells.x86_64-linux.default")
    helper = evaluate("triton-runtime-py")
    assert (helper["name"], helper["preferWheels"], helper["extras"]) == (
        "triton-runtime",
        True,
        [],
    )
    assert "click" in helper["locked"]
