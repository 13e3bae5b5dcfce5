"""A team's repository as it is, with five kinds of model and an ensemble over them."""

import json
import shutil

import pytest

from support import CHECKOUT, host_environment, run, user_environment, write_tree
from support.checking import check_load, unanswered
from support.hosts import ISOLATED
from support.nix import build, in_empty_root, last_path
from support.servers import serving

pytestmark = pytest.mark.slow
MODELS = {"scale", "embed", "negate", "score", "finish", "pipeline"}


@pytest.fixture(scope="module")
def source(made, packed):
    return made("deployment", packed("3.10"))


def add(prefix, source, home):
    """Returns the repository. Only this step has a network."""
    places = {"TRITON_MODEL_REPOSITORY": home / "models", "TRITON_MODEL_STATE_DIR": home / "state"}
    adding = (prefix / "bin/triton-runtime", "models", "add", "pipeline", source)
    run(*adding, env=host_environment(XDG_CACHE_HOME=home / "cache", **places))
    return home / "models"


def assert_all_answer(said):
    assert (said.keys(), unanswered(said)) == (MODELS, {})
    assert not any("warning" in text for text in said.values()), said


def test_from_pip(frameworks, source, scratch):
    repository = add(frameworks, source, scratch)
    assert_all_answer(check_load(frameworks, repository, scratch, under=ISOLATED))
    example = json.loads((source / "pipeline/example.json").read_text())
    places = {"TRITON_MODEL_REPOSITORY": repository, "TRITON_MODEL_STATE_DIR": scratch / "state"}
    with serving(frameworks, user_environment(scratch, **places)) as client:
        answer = client.infer("pipeline", {"inputs": example["inputs"]})["t5"]["data"]
    assert answer == pytest.approx(example["outputs"]["t5"], rel=1e-4)


def test_from_nix_in_an_empty_root_and_as_a_package(all_backends, source, scratch):
    repository = add(all_backends, source, scratch)
    under = in_empty_root(all_backends, scratch)
    assert_all_answer(check_load(all_backends, repository, scratch, under=under))

    # What mkModel needs is what `models add` has written, without the installed files.
    shutil.copytree(repository, scratch / "src", ignore=shutil.ignore_patterns("python-packages"))
    model = 'mkModel { name = "all"; src = ./src; }'
    expression = f"with import {CHECKOUT} {{ }}; {{ a = {model}; }}"
    file = write_tree(scratch, {"a.nix": expression}) / "a.nix"
    package = last_path(build("--file", file, "a", link=scratch / "result"))
    under = in_empty_root(all_backends, scratch, also=package)
    assert_all_answer(check_load(all_backends, package / "share/models", scratch, under=under))


def test_a_backend_that_is_missing_is_an_error_with_its_command(triton_env, source, tmp_path):
    def said(command):
        return run(command, "check", source, status=1, env=user_environment(tmp_path)).stdout

    from_nix, from_pip = (
        said(triton_env / "bin/triton-runtime"),
        said(shutil.which("triton-runtime")),
    )
    for backend, name in (("pytorch", "torch"), ("fil", "forest")):
        assert f"error: the {backend} backend is not installed" in from_nix
        assert f"flox install CATALOG/triton-{name}-backend" in from_nix
        assert f"pip install '.[{name}]'" in from_pip
