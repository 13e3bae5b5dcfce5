"""A model's own packages, through the real pip and an index of small wheels."""

import json
import shutil
import zipfile

import pytest

from support import CHECKOUT, SAMPLES, echo, python_model, vector_config, write_tree
from support.checking import check_load
from support.commands import contents
from support.makers import parameters
from support.nix import build, last_path
from support.servers import serving
from support.wheels import wheel
from triton_runtime.repository.requirements import Lock

PACKAGES = "python-packages/3.12"


@pytest.fixture
def index(user, tmp_path):
    directory = tmp_path / "index"
    for write in (wheel("factor", 2), wheel("factor", 3), wheel("above", 1, "factor>=3")):
        write(directory)
    user.variables |= {
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": directory,
        "PIP_CONFIG_FILE": "/dev/null",
    }
    return directory


def source(root, requirements, name="m", expression="x * factor.VERSION"):
    files = python_model(name, expression, "import factor, factor_more")
    return write_tree(root, files | {f"{name}/requirements.txt": requirements}) / name


def locked(user, name="m"):
    wheels = Lock.read(user.repository / name / "requirements.lock.json").wheels
    return [pin["file"].removesuffix("-py3-none-any.whl") for pin in wheels.values()]


def test_two_versions_of_a_package_serve_side_by_side_with_no_index(
    user, index, triton_env, tmp_path
):
    user.add("old", source(tmp_path, "factor==2", "old"))
    user.add("new", source(tmp_path, "above", "new"))
    assert (locked(user, "old"), locked(user, "new")) == (["factor-2"], ["above-1", "factor-3"])
    shutil.rmtree(index)
    with serving(triton_env, user.environment(FLOX_ENV=triton_env)) as client:
        assert [echo(client, name) for name in ("old", "new")] == [[2, 4], [3, 6]]
    user.verify()


def test_they_are_kept_once_verified_rolled_back_and_collected(user, index, tmp_path):
    def inode(name):
        return (user.repository / name / PACKAGES / "factor/__init__.py").stat().st_ino

    def stored():
        return {path.read_bytes() for path in user.state.glob(".store/files/*")}

    user.add("m", source(tmp_path, "factor==2"))
    user.add("twin", source(tmp_path, "factor<3", "twin"))
    assert inode("m") == inode("twin")
    user.add("m", source(tmp_path, "factor==3"))
    shutil.rmtree(index)
    user.run("models", "rollback", "m")
    assert locked(user) == ["factor-2"]
    assert b"VERSION = 3" in stored()
    user.run("models", "gc", "--keep", "0")
    assert {b"VERSION = 2", b"VERSION = 3"} & stored() == {b"VERSION = 2"}

    (bytecode,) = (user.repository / "m" / PACKAGES).glob("factor/__pycache__/*.pyc")
    bytecode.chmod(0o644)
    bytecode.write_bytes(b"damaged")
    assert f"{bytecode}: changed" in user.verify(status=1).stdout


def test_the_packages_change_only_when_the_requirements_do(user, index, bucket, tmp_path):
    def upload(*arguments, **options):
        bucket.put(contents(source(tmp_path / "upload", *arguments, **options).parent))

    upload("factor")
    first = user.add("m", f"{bucket.url}/m").stdout
    wheel("factor", 4)(index)
    hidden = index.rename(tmp_path / "hidden")
    assert user.add("m", f"{bucket.url}/m").stdout == first
    upload("# Edited.\r\nfactor\r\n", expression="-x * factor.VERSION")
    user.resolve()
    assert "-x * factor" in user.read("m/1/model.py")
    assert locked(user) == ["factor-3"]
    upload("factor>1")
    assert "Using the last verified copy" in user.resolve().stderr
    hidden.rename(index)
    user.resolve()
    assert locked(user) == ["factor-4"]


def test_a_lock_gives_the_same_content_anywhere_or_an_error(user, index, tmp_path):
    model = source(tmp_path, "-r base.txt")
    write_tree(model, {"base.txt": "factor"})
    assert user.run("pin", "requirements", model).stdout == f"{model}/requirements.lock.json\n"
    wheel("factor", 4)(index)
    first = user.add("m", model).stdout
    assert locked(user) == ["factor-3"]
    elsewhere = {
        "TRITON_MODEL_STATE_DIR": tmp_path / "s2",
        "TRITON_MODEL_REPOSITORY": tmp_path / "r2",
    }
    assert user.add("m", model, **elsewhere).stdout == first

    wheel("factor", 3, "above; python_version < '3'")(index)
    assert (
        "factor-3-py3-none-any.whl is not the file that is locked"
        in user.add("other", model, status=1).stderr
    )
    write_tree(model, {"base.txt": "factor>3"})
    assert "is for other requirements" in user.add("m", model).stderr
    assert locked(user) == ["factor-4"]


@pytest.mark.parametrize(
    ("requirements", "words"),
    [
        ("factor\nnone-such==1.2", "none-such==1.2"),
        ("factor==9", "factor==9"),
        ("above\nfactor==2", "above 1 depends on factor>=3"),
        ("factor = 2", "factor = 2"),
        ("-r absent.txt", "absent.txt"),
    ],
)
def test_what_cannot_be_met_is_named_and_the_old_model_stays(
    user, index, tmp_path, requirements, words
):
    user.add("m", source(tmp_path, "factor==2"))
    before = user.published()
    said = user.add("m", source(tmp_path, requirements), status=1).stderr
    assert f"{tmp_path}/m/requirements.txt cannot be met" in said
    assert words in said
    assert user.published() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(user, index, tmp_path, encoding):
    user.add("m", source(tmp_path, "# café\r\nfactor==2\r\n".encode(encoding)))
    assert locked(user) == ["factor-2"]


def test_nothing_is_fetched_for_a_model_that_would_not_use_it(user, tmp_path):
    user.variables |= {"PIP_NO_INDEX": 1}
    user.add("off", source(tmp_path, "none-such", "off"), TRITON_INSTALL_REQUIREMENTS=0)
    packed = write_tree(source(tmp_path, "none-such", "packed"), {"env/bin/activate": ""})
    with (packed / "config.pbtxt").open("a") as config:
        config.write(parameters(EXECUTION_ENV_PATH="$$TRITON_MODEL_DIRECTORY/env"))
    user.add("packed", packed)
    graph = shutil.copytree(CHECKOUT / "models/onnx_identity", tmp_path / "onnx_identity")
    user.add("onnx_identity", write_tree(graph, {"requirements.txt": "none-such"}))
    assert not list(user.repository.glob("*/python-packages"))


def test_check_says_when_they_are_absent_or_for_another_python(triton_env, tmp_path):
    source(tmp_path / "models", "factor")
    write_tree(source(tmp_path / "models", "factor", "moved"), {"python-packages/3.11": None})
    said = check_load(triton_env, tmp_path / "models", tmp_path)
    assert "No module named 'factor'" in said["m"]
    assert "warning: nothing has installed these" in said["m"]
    assert "error: these are for Python 3.11, and this host has 3.12" in said["moved"]


def test_a_lock_of_format_1_opens():
    lock = Lock.read(SAMPLES / "requirements-lock-1.json")
    assert (lock.python, list(lock.wheels)) == ("3.12", ["six"])


@pytest.mark.slow
def test_mkmodel_takes_the_lock_and_a_wheel_that_the_model_carries(user, triton_env, tmp_path):
    model = source(tmp_path, "./wheels/factor-2-py3-none-any.whl")
    wheel("factor", 2)(model / "wheels")
    user.add("m", model, PIP_NO_INDEX=1)
    shutil.copyfile(user.repository / "m/requirements.lock.json", model / "requirements.lock.json")
    expression = f'with import {CHECKOUT} {{ }}; {{ a = mkModel {{ name = "m"; src = ./m; }}; }}'
    building = ("--file", write_tree(tmp_path, {"a.nix": expression}) / "a.nix", "a")
    package = last_path(build(*building, link=tmp_path / "result"))
    assert check_load(triton_env, package / "share/models", tmp_path)["m"].startswith("answered")

    write_tree(model, {"requirements.txt": "six"})
    assert (
        "has changed since it was locked" in build(*building, link=tmp_path / "r", status=1).stderr
    )
    lock = json.loads((model / "requirements.lock.json").read_text()) | {"python": "3.11"}
    write_tree(model, {"requirements.lock.json": json.dumps(lock)})
    assert "is for Python 3.11" in build(*building, link=tmp_path / "r", status=1).stderr


@pytest.mark.parametrize("installed", ["2.15.1", "2.16.0+cu132", "3.0.0"])
def test_torchscript_on_a_pytorch_that_cannot_load_it_gets_its_own(
    user, index, tmp_path, installed
):
    """Of each PyTorch there is only as much as `check` reads. The real ones are gigabytes."""
    libraries = write_tree(tmp_path / "lib", {"torch/version.py": f"__version__ = '{installed}'"})
    backend = {"model.py": "", "python-path.txt": f"{libraries}\n"}
    write_tree(user.root / "env/backends/pytorch", backend)
    model = write_tree(tmp_path / "source/m", {"config.pbtxt": vector_config("pytorch"), "1": None})
    with zipfile.ZipFile(model / "1/model.pt", "w") as archive:
        archive.writestr("model/constants.pkl", "")
    is_too_new = installed != "2.15.1"
    said = user.run("check", model.parent, status=int(is_too_new)).stdout
    assert ("Put the line torch<2.16 in m/requirements.txt" in said) == is_too_new

    wheel("torch", 2.15)(index)
    write_tree(model, {"requirements.txt": "torch<2.16"})
    user.add("m", model)
    assert (user.repository / "m" / PACKAGES / "torch").is_dir() == is_too_new
    assert "TorchScript" not in user.run("check", user.repository).stdout
