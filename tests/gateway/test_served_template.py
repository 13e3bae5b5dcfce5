"""The chat template comes from the copy of the model that is answering."""

import os

import pytest

from support import write_tree
from support.llms import llm


def saying(word, config=""):
    return llm("m", config, template=f"{word} {{{{ messages[0].content }}}}")


def template_in_use(host):
    messages = [{"role": "user", "content": "hello"}]
    host.openai().chat.completions.create(model="m", messages=messages, max_tokens=1)
    return host.notes("prompt")[-1].split()[0]


def test_a_version_that_is_not_served_has_no_say(host):
    newer = {path.replace("/1/", "/2/"): text for path, text in saying("second").items()}
    host.add(newer | saying("first", "version_policy { specific { versions: 1 } }"))
    host.front()
    assert template_in_use(host) == "first"

    main = write_tree(host.root, {"main.py": ""}) / "main.py"
    nvidias = {"TRITON_OPENAI_MAIN": main, "TRITON_MODEL": "m", "PATH": os.environ["PATH"]}
    host.run("triton-resolve-model", **nvidias)
    command = host.run("triton-serve", "--dry-run", **nvidias).stdout
    assert f"--tokenizer={host.repository}/m/1/weights " in command


@pytest.mark.parametrize("strategy", ["symlink-store", "replace-dir"])
def test_an_add_or_a_rollback_counts_only_once_it_is_loaded(host, strategy):
    def add(word):
        source = write_tree(host.root / word, saying(word))
        host.run("triton-runtime", "models", "add", "m", source)

    host.variables["TRITON_PUBLISH_STRATEGY"] = strategy
    add("first")
    host.add()
    host.front("--load-model=m", TRITON_MODEL_CONTROL_MODE="explicit")
    add("second")
    assert template_in_use(host) == "first"
    host.client.load("m", 60)
    assert template_in_use(host) == "second"
    host.run("triton-runtime", "models", "rollback", "m")
    assert template_in_use(host) == "second"
    host.client.load("m", 60)
    assert template_in_use(host) == "first"
