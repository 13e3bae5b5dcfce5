"""mkModel, mkBackend, mkEnv and wheels, as docs/packages.md tells users to call them."""

import json
import re

import pytest

from support import (
    CHECKOUT,
    SAMPLES,
    echo,
    host_environment,
    python_code,
    python_model,
    run,
    user_environment,
    vector_config,
    write_tree,
)
from support.checking import ensemble, step, tensor
from support.nix import build, commit_all, last_path
from support.servers import serving

pytestmark = pytest.mark.slow


def documented_flake():
    page = (CHECKOUT / "docs/packages.md").read_text()
    return re.search(r"```nix\n(# flake\.nix\n.*?)```", page, re.DOTALL)[1]


def test_the_documented_flake_builds_and_each_part_gets_its_own_wheels(repository_copy, tmp_path):
    isolated = "import importlib.util; assert not importlib.util.find_spec('PIL')"
    source = write_tree(
        tmp_path / "source",
        {
            "flake.nix": re.sub(
                r"git\+file://[^\"]*", f"git+file://{repository_copy}", documented_flake()
            ),
            # Pillow has compiled modules, and libraries of its own beside them.
            **python_model(
                "thumbnail", "x * Image.new('L', (3, 1)).width", "from PIL import Image"
            ),
            "scale/model.py": python_code("x * six.PY3 * 4", f"import six; {isolated}"),
        },
    )
    pin_wheels = CHECKOUT / "scripts/pin-wheels"
    run(pin_wheels, source / "wheels.json", "pillow==11.3.0", env=host_environment())
    (source / "shared-wheels.json").write_bytes((SAMPLES / "wheel-pins-1.json").read_bytes())
    prefix = last_path(build(f"{commit_all(source)}#default", link=tmp_path / "result"))

    project = {"scaled/config.pbtxt": vector_config("scale"), "scaled/1": None}
    write_tree(tmp_path / "models", project | python_model("plain", "x * six.PY3", "import six"))
    with serving(prefix, user_environment(tmp_path, FLOX_ENV_PROJECT=tmp_path)) as client:
        answers = [echo(client, model) for model in ("thumbnail", "scaled", "plain")]
    assert answers == [[3, 6], [4, 8], [1, 2]]


MODEL = 'mkModel { name = "m"; src = ./m; %s }'


@pytest.mark.parametrize(
    ("expression", "files", "complaint"),
    [
        ('mkModel { name = "a b"; src = ./m; }', {}, "'a b' is no model name"),
        ('mkModel { name = "m"; }', {}, "mkModel: src is missing. Give it a path"),
        ('mkModel { name = "m"; src = "./m"; }', {}, "src must be a path, such as ./name with no"),
        (MODEL % "", {}, "/m does not exist. A flake sees only"),
        (MODEL % "wheel = [ ];", {}, "there is no argument wheel. It takes doCheck, files"),
        (MODEL % 'wheels = [ "numpy" ];', {}, "wheels must be a list of wheels"),
        (MODEL % "prepare = { };", {"m/1/a": ""}, "prepare: task is missing"),
        (MODEL % "wheels = wheelsFrom ./w;", {"m/1/a": "", "w": "six"}, "not a pin file"),
        (MODEL % "files = fetchHub ./p;", {"m/1/a": "", "p": '{"format": 1}'}, "lacks repo"),
        ("mkEnv { paths = triton-server; }", {}, "paths must be a list of packages"),
        ("mkProject { src = ./.; }", {}, "has no models/ and no pkgs/"),
        ("mkProject { src = ./.; }", {"pkgs/a.nix": "{ mkModl }: 1"}, "takes mkModl, which is no"),
        ("triton-tensorrt-backend", {}, "triton-runtime pin server"),
        (MODEL % "", python_model("m", "x", "import six"), "m/1/model.py:3: it imports six"),
        (
            MODEL % "",
            python_model("m", "x", "import helper") | {"m/1/helper.py": "from PIL import Image"},
            "m/1/helper.py:1: it imports PIL",
        ),
        (MODEL % "", {"m/model.onnx": ""}, "neither a model nor a directory of models"),
        (MODEL % "", {"m/1/model.py": "def"}, "m/1/model.py is not valid Python"),
        (
            MODEL % "",
            python_model("m", "x") | {"m/config.pbtxt": "\nbackand: 1"},
            "m/config.pbtxt:2: ",
        ),
        (MODEL % "", {"m/config.pbtxt.template": "@NAME@", "m/1/a": ""}, "@NAME@ is not a token"),
        (MODEL % 'files."../x" = ./f;', {"m/1/a": "", "f": ""}, "is outside src"),
        (MODEL % 'files."1/a" = ./f;', {"m/1/a": "", "f": ""}, "in both src and files"),
        (MODEL % "wheels = wheelsFrom ./w;", {"m/1/a": "", "w": '{"format": 2}'}, "not a pin file"),
        (
            MODEL % "files = fetchHub ./p;",
            {"m/1/a": "", "p": (SAMPLES / "hub-pin-1.json").read_text().replace('"751b', '"main')},
            "can move",
        ),
        (
            'mkBackend { name = "b"; src = ./b; }',
            {"b/a.py": ""},
            "neither model.py nor libtriton_b",
        ),
    ],
)
def test_mistakes_are_explained(tmp_path, expression, files, complaint):
    write_tree(
        tmp_path, files | {"a.nix": f"with import {CHECKOUT} {{ }}; {{ a = {expression}; }}"}
    )
    result = build("--file", tmp_path / "a.nix", "a", link=tmp_path / "result", status=1)
    assert complaint in result.stderr


def test_an_import_may_be_optional_or_come_from_the_python_backend(tmp_path):
    imports = "import six\ntry:\n    import absent\nexcept ImportError:\n    pass"
    backend = (
        f"(triton-python-backend.override {{ wheels = wheelsFrom {SAMPLES}/wheel-pins-1.json; }})"
    )
    merged = f"mkEnv {{ paths = [ {backend} (mkEnv {{ paths = [ ({MODEL % ''}) ]; }}) ]; }}"
    files = python_model("m", "x", imports) | {
        "a.nix": f"with import {CHECKOUT} {{ }}; {{ a = {merged}; }}"
    }
    built = build("--file", write_tree(tmp_path, files) / "a.nix", "a", link=tmp_path / "r")
    assert (last_path(built) / "share/models/m/1/model.py").exists()


def test_a_hub_pin_of_format_1_fills_a_model(tmp_path):
    model = MODEL % f"doCheck = false; files = fetchHub {SAMPLES}/hub-pin-1.json;"
    files = {"m/config.pbtxt": "", "a.nix": f"with import {CHECKOUT} {{ }}; {{ a = {model}; }}"}
    package = last_path(
        build("--file", write_tree(tmp_path, files) / "a.nix", "a", link=tmp_path / "r")
    )
    assert (
        "vocab" in json.loads((package / "share/models/m/1/tokenizer.json").read_bytes())["model"]
    )


def test_a_template_and_steps_from_other_packages_pass_the_check(tmp_path):
    header = 'name: "@MODEL_NAME@"\n' + tensor("input", "x") + tensor("output", "y")
    files = ensemble("m", header, step("elsewhere", {"x": "x"}, {"y": "y"}))
    files["m/config.pbtxt.template"] = files.pop("m/config.pbtxt")
    files["a.nix"] = f"with import {CHECKOUT} {{ }}; {{ a = {MODEL % ''}; }}"
    package = last_path(
        build("--file", write_tree(tmp_path, files) / "a.nix", "a", link=tmp_path / "r")
    )
    assert (package / "share/models/m/config.pbtxt.template").exists()
