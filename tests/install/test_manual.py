"""The manual's commands, as they stand there. Other tests run those that need more set up."""

import json
import re
import shutil

import pytest

from support import CHECKOUT, host_environment, run, user_environment
from support.hosts import ISOLATED
from support.manual import documented

pytestmark = pytest.mark.slow

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def shell(triton_env, tmp_path):
    """In a stand-in for a clone that has been built, with a network of its own."""
    (tmp_path / "result").symlink_to(triton_env)
    shutil.copytree(CHECKOUT / "models", tmp_path / "models", ignore=shutil.ignore_patterns("gpu"))
    path = f"{triton_env}/bin:{host_environment()['PATH']}"
    environment = user_environment(tmp_path, PATH=path)
    isolated = (*ISOLATED, "--unshare-pid", "--proc", "/proc", "--tmpfs", "/dev/shm")
    return lambda script: (
        run(*isolated, "bash", "-ec", script, cwd=tmp_path, env=environment).stdout
    )


def in_background(server, probe):
    return f"({server}) >&2 &\nuntil {probe} >&2; do kill -0 $!; sleep 0.2; done\n"


def test_every_link_and_anchor_exists():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            titles = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else ()
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page, target, anchor)
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_every_block_parses_and_names_real_commands_and_flags(triton_env, tmp_path):
    text = "\n".join(block for page in PAGES for block in blocks(page))
    run("bash", "-n", input=text)
    groups = "bundle|director|models|pin"
    used = set(re.findall(rf"\btriton-runtime ((?:(?:{groups}) )?[a-z-]+)([^\n#|&)]*)", text))
    assert len(used) > 15
    for command, rest in used:
        asking = (triton_env / "bin/triton-runtime", *command.split(), "--help")
        usage = run(*asking, env=user_environment(tmp_path)).stdout
        assert [flag for flag in re.findall(r"--[a-z-]+", rest) if flag not in usage] == []


def test_the_readme_serves_and_minilm_answers(shell):
    _build, serve, status = blocks(PAGES[0])[0].splitlines()
    asking = documented("docs/ensembles.md", "MiniLM")
    answer = shell(in_background(serve, status.partition("#")[0]) + asking)
    assert json.loads(answer)["outputs"][0]["shape"] == [1, 384]


def test_the_ensemble_is_sound_and_answers(shell, tmp_path):
    assert "no errors and no warnings" in shell(documented("docs/ensembles.md", "Ensembles"))
    assert "between" in (tmp_path / "twice.svg").read_text()
    serve = in_background(documented("docs/serving.md", "Serving"), "triton-runtime status")
    answer = shell(
        f"export TRITON_MODEL_REPOSITORY=models\n{serve}triton-infer --model twice [[7]]"
    )
    assert json.loads(answer)["outputs"][0]["data"] == [7]


def test_keys_and_a_bundle(shell):
    """With a packaged model, since there is no network."""
    making = re.sub(r"hf://\S+", "minilm", documented("docs/air-gap.md", "Making a bundle"))
    assert "is whole" in shell(
        f"{making}triton-runtime bundle verify app.run --trust release.public"
    )


def test_the_director_from_init_to_unload(shell):
    starting, using, _restart = blocks(CHECKOUT / "docs/director.md")
    init, serve = starting.replace("/srv/triton", "host").splitlines()
    adding = "cp -r models/onnx_identity host/models\n"
    adding += "printf '[profiles.vision]\\ncpu = [\"onnx_identity\"]\\n' >> host/director.toml\n"
    running = in_background(serve.partition("#")[0], "triton-runtime director status")
    said = shell(f"{init}\n{adding}{running}{using}")
    assert "onnx_identity: ready (profile vision)" in said
    assert "vision is unloaded" in said


@pytest.mark.parametrize("installed", [False, True])
def test_completion(shell, installed):
    file = "source result/share/bash-completion/completions/triton-runtime\n"
    asking = "COMP_WORDS=(triton-runtime bundle ver); COMP_CWORD=2\n"
    asking += '_triton_runtime_completion triton-runtime; echo "${COMPREPLY[@]}"'
    loading = file if installed else documented("docs/commands.md", "Completion")
    assert shell(loading + asking) == "verify\n"
