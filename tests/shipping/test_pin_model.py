"""`triton-runtime pin model`, through to a Nix build."""

import json
import shutil

import pytest

from support import host_environment, run, write_tree
from support.commands import contents
from support.nix import commit_all, last_path
from support.samples import as_bytes, ensemble, model

pytestmark = pytest.mark.slow

SMALL = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"


def test_pins_build_with_no_nix_written_by_hand(triton_env, repository_copy, tmp_path, user, hub):
    checkout = shutil.copytree(repository_copy, tmp_path / "checkout")
    command = (triton_env / "bin/triton-runtime", "pin", "model", "small", SMALL)
    result = run(*command, cwd=checkout, env=host_environment())
    assert "git add pkgs/triton-model-small" in result.stderr
    hub.push(ensemble(a=2))
    user.run("pin", "model", "m", "hf://org/repo", "--directory", checkout / "pkgs")
    # A clone has only what git keeps.
    run("git", "clone", "--quiet", commit_all(checkout), tmp_path / "clone")

    def build(name, **variables):
        command = ("scripts/build", f"triton-model-{name}")
        result = run(*command, cwd=tmp_path / "clone", env=host_environment(**variables))
        return last_path(result) / "share/models"

    assert set(contents(build("small"))) == {"small/config.pbtxt", "small/1/model.onnx"}
    assert (
        as_bytes(ensemble(a=2)).items() <= contents(build("m", HF_ENDPOINT=hub.server.url)).items()
    )


def test_weights_are_pinned_without_a_download_and_edits_survive(user, hub, tmp_path):
    files = {"config.json": '{"architectures": ["GPT2LMHeadModel"]}', "model.safetensors": "x"}
    hub.push(files)
    command = ("pin", "model", "m", "hf://org/repo", "--directory", tmp_path)
    user.run(*command)
    package = tmp_path / "triton-model-m"
    write_tree(package, {"models/m/1/model.json": '{"model": "./weights", "max_model_len": 8}'})
    commit = hub.push(files | {"model.safetensors": "y"})
    assert "model.json stays as it is" in user.run(*command).stderr
    pin = json.loads((package / "pin.json").read_text())
    assert (pin["format"], pin["revision"]) == (1, commit)
    assert set(pin["files"]) == {f"m/1/weights/{name}" for name in files}
    assert "max_model_len" in (package / "models/m/1/model.json").read_text()
    assert hub.file_server.requests == []
    assert hub.server.url not in str(contents(package))


def test_what_cannot_be_pinned_writes_nothing(user, hub, tmp_path):
    hub.push(model(2))
    packages = write_tree(tmp_path / "pkgs", {"triton-model-mine/default.nix": "mine"})
    for name, source, directory, message in (
        ("mine", "hf://org/repo", packages, "did not write"),
        ('m"; x = "', "hf://org/repo", packages, "unsafe"),
        ("m", "s3://bucket/m", packages, "Nix cannot fetch"),
        ("m", "hf://org/repo@nope", packages, "no revision"),
        ("m", "hf://org/repo", tmp_path / "absent", "Run this in the checkout"),
    ):
        assert (
            message
            in user.run("pin", "model", name, source, "--directory", directory, status=1).stderr
        )
    assert contents(packages) == {"triton-model-mine/default.nix": b"mine"}
