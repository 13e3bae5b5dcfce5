"""The manual's commands, as they stand there. Other tests run those that need more set up."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import CHECKOUT, host_environment, run, user_environment
from support.hosts import ISOLATED
from support.manual import broken_links, documented, pages

pytestmark = pytest.mark.slow

PAGES = pages()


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


def test_every_link_and_anchor_exists_and_the_readme_lists_every_page():
    assert broken_links(CHECKOUT) == []
    readme, others = PAGES[0].read_text(), (page.relative_to(CHECKOUT) for page in PAGES[1:])
    assert [page for page in others if str(page) not in readme] == []


def test_an_install_has_the_manual_and_its_messages_lead_there(shell, triton_env):
    readme = Path(shell("triton-runtime manual").strip())
    assert readme == (triton_env / "share/doc/triton-runtime/README.md").resolve()
    assert broken_links(readme.parent) == []
    for asking in (
        "triton-runtime --help",
        "triton-serve --help",
        "triton-runtime manual settings",
    ):
        assert f"{readme.parent}/docs/settings.md" in shell(asking)
    assert "Did you mean gateway?" in shell("! triton-runtime manual gatway 2>&1")


def test_troubleshooting_quotes_messages_that_exist():
    files = (CHECKOUT / "python/triton_runtime").rglob("*.py")
    source = re.sub(r'"\s*\n\s*f?"', "", "".join(file.read_text() for file in files))
    page = (CHECKOUT / "docs/troubleshooting.md").read_text()
    quoted = set(re.findall(r'(?m)^\| "(.*?)"', page)) - {"ModuleNotFoundError"}
    assert len(quoted) > 15
    assert [words for words in quoted if words not in source] == []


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


def test_triton_serve_serves_the_installed_minilm(shell):
    serve = in_background(documented("docs/serving.md", "Serving"), "triton-runtime status")
    answer = shell(serve + documented("docs/ensembles.md", "MiniLM"))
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


def test_the_python_model(shell, tmp_path):
    (code,) = re.findall(
        r"(?s)```python\n(.*?)```", (CHECKOUT / "docs/python-models.md").read_text()
    )
    (tmp_path / "models/identity_fp32/1/model.py").write_text(code)
    serve = in_background("triton-runtime run models/identity_fp32", "triton-runtime status")
    assert json.loads(shell(f"{serve}triton-infer [[7]]"))["outputs"][0]["data"] == [14]


def test_a_repository_from_the_container(shell):
    checking, serving = blocks(CHECKOUT / "docs/from-container.md")
    assert "3 of 3 answered" in shell(checking)
    probe = "curl -sf localhost:8002/metrics"
    assert "[7.0]" in shell(in_background(serving, probe) + "triton-infer -m onnx_identity [[7]]")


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
