import tomllib
from packaging.requirements import Requirement

import triton_runtime
from support import CHECKOUT, SAMPLES, host_environment, run
from triton_dev import pin_wheels, pins
from triton_dev.lock import OWN_VERSIONS, with_our_wheels

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
LOCK = (CHECKOUT / "poetry.lock").read_text()


def test_the_wheel_pins_are_files_of_poetry_lock():
    locked = {
        (file["file"], file["hash"].removeprefix("sha256:"))
        for package in tomllib.loads(LOCK)["package"]
        for file in package["files"]
    }
    names = {file.split("-")[0] for file, _ in locked} - OWN_VERSIONS.keys()
    # Nix also takes NVIDIA's wheel and what that requires, which poetry.lock lacks.
    shared = [wheel for wheel in pins.wheels(["server"]) if wheel["file"].split("-")[0] in names]
    assert {(wheel["file"], wheel["sha256"]) for wheel in shared} <= locked
    assert len(shared) > 40
    assert "riscv64" not in LOCK


def test_the_pins_cover_pyproject():
    groups = pins.read(pins.WHEELS)["groups"]
    extras = PROJECT["tool"]["poetry"]["extras"]
    packaged_apart = {"python"}.union(*extras.values()) - set(extras["server"])
    needed = set(PROJECT["tool"]["poetry"]["dependencies"]) - packaged_apart
    assert set(groups.pop("server")) == {*needed, "nvidia-pytriton"}
    declared = PROJECT["dependency-groups"]
    assert groups == {
        name: [Requirement(r).name for r in group] for name, group in declared.items()
    }


def test_the_bootstrap_wheels_suit_any_host_python():
    assert {wheel["file"].split("-")[-2] for wheel in pins.wheels(["bootstrap"])} == {
        "none",
        "abi3",
    }


def test_no_pin_holds_a_url():
    files = [*CHECKOUT.glob("nix/pins/*.json"), *CHECKOUT.glob("pkgs/*/*.json")]
    assert {pins.WHEELS, pins.CONDA, pins.CPU_TORCH} < set(files)
    for path in files:
        assert "://" not in path.read_text()
    assert "\nurl = " not in LOCK


def test_the_version_is_the_same_in_both_places():
    assert triton_runtime.__version__ == PROJECT["tool"]["poetry"]["version"]


def test_requirements_follow_markers_and_extras():
    def item(name, *requires):
        origin = {"url": f"file:///{name}%2B.whl", "archive_info": {"hashes": {"sha256": "0"}}}
        metadata = {"name": name, "requires_dist": requires}
        return {"metadata": metadata, "download_info": origin, "is_direct": False}

    first = item("A_a", "b[x]", "c; extra == 'unasked'", "d; sys_platform == 'win32'")
    install = [first, item("b", "c; extra == 'x'", "a-a"), item("c")]
    found = pin_wheels.from_report({"install": install, "environment": {}}, ["a.a"])
    requires = {name: pin["requires"] for name, pin in found.items()}
    assert requires == {"a-a": ["b"], "b": ["a-a", "c"], "c": []}
    assert found["c"]["file"] == "c+.whl"


def test_pinning_overwrites_only_a_pin_file(tmp_path):
    (tmp_path / "model.json").write_text("{}")
    command = (CHECKOUT / "scripts/pin-wheels", tmp_path / "model.json", "six")
    assert "not a pin file" in run(*command, env=host_environment(), status=1).stderr
    assert (tmp_path / "model.json").read_text() == "{}"


def test_pinning_again_keeps_options_added_by_hand(tmp_path):
    path = tmp_path / "wheels.json"
    pins.FORMAT.write(path, {"wheels": {"six": {"file": "old", "exclude": ["x"]}, "dropped": {}}})
    run(CHECKOUT / "scripts/pin-wheels", path, "six==1.17.0", env=host_environment())
    sample = pins.read(SAMPLES / "wheel-pins-1.json")["wheels"]
    assert pins.read(path)["wheels"] == {"six": sample["six"] | {"exclude": ["x"]}}


def test_poetrys_lock_has_only_wheels_that_poetry2nix_can_read():
    assert with_our_wheels(LOCK) == LOCK
    tags = {
        "py2.py3-none-any": True,
        "cp312-abi3-manylinux2014_x86_64.manylinux_2_17_x86_64": True,
        "cp313-cp313-pyemscripten_2025_0_wasm32": False,
        "graalpy312-graalpy250_312_native-manylinux_2_17_x86_64": False,
        "cp312-cp312-manylinux_2_31_loongarch64": False,
    }
    assert {tag: bool(with_our_wheels(f' {{file = "a-1-{tag}.whl"}},\n')) for tag in tags} == tags
