"""What each release offered to programs, which every later commit must still offer.

Each test lists what this commit offers, a line for each thing. With RECORD_INTERFACE=DIRECTORY it
writes that list there, which is how a release's lists in tests/samples are made.
"""

import json
import os
import re
import sys
from pathlib import Path

import click
import pytest

from support import CHECKOUT, SAMPLES, python_model, run, write_tree
from support.bundles import add_to_store, make_keys
from support.commands import User
from support.directors import Director
from support.gpus import driver
from support.llms import llm
from support.nix import nix
from support.samples import model
from triton_runtime import settings
from triton_runtime.cli.group import main

CARD = '{"GPU-0", "NVIDIA L4", 23034, 22000, 34, 0, 0, 0}'
TENSOR = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}
OPENAI_ROUTES = {
    "/v1/models": None,
    "/v1/models/llm": None,
    "/v1/models/absent": None,
    "/v1/chat/completions": {"model": "llm", "messages": [{"role": "user", "content": "say(a)"}]},
    "/v1/completions": {"model": "llm", "prompt": "say(a)", "logprobs": 1},
    "/v1/embeddings": {"model": "pooling", "input": "a"},
    "/health/ready": None,
    "/metrics": None,
}
DIRECTOR_ROUTES = {
    "/director/profiles/p": None,
    "/director/profiles/p/load": {"parameters": {"check_memory": False}},
    "/director/status": None,
    **OPENAI_ROUTES,
    **dict.fromkeys(("/v2", "/v2/health/live", "/v2/health/ready")),
    **{f"/v2/models/m{rest}": None for rest in ("", "/config", "/ready", "/stats", "/versions/1")},
    "/v2/models/m/infer": TENSOR,
    "/v2/models/llm/generate_stream": {"text_input": "say(a)"},
    "/v2/repository/index": {},
    "/director/profiles/p/unload": {},
    "/v2/repository/models/m/load": {"parameters": {"instance": "a", "check_memory": True}},
    "/v2/repository/models/m/unload": {"parameters": {"instance": "a", "unload_dependents": True}},
}
MODELS = (python_model("m", "x"), llm("llm"), llm("pooling", runner="pooling"))
# The changelog gives the upgrade step for each.
WITHDRAWN = {"TRITON_OPENAI_EXPOSE_KSERVE=false", "TRITON_SERVE_SUPERVISE=false"}
# No manual showed these: only a supervisor of the same version runs the hidden command.
PRIVATE = {"triton-runtime gateway argument 1 and more"}


def assert_kept(subject, offered):
    offered = set(offered)
    if directory := os.environ.get("RECORD_INTERFACE"):
        Path(directory, f"{subject}.txt").write_text("\n".join([*sorted(offered), ""]))
    records = list(SAMPLES.glob(f"*/{subject}.txt"))
    assert records
    for record in records:
        promised = set(record.read_text().splitlines()) - WITHDRAWN - PRIVATE
        assert sorted(promised - offered) == [], record


def fields(title, value):
    """The path to each field of a JSON value."""
    yield title
    if isinstance(value, list):
        yield from (line for item in value for line in fields(f"{title}[]", item))
    elif isinstance(value, dict):
        yield from (line for key, item in value.items() for line in fields(f"{title}.{key}", item))


def printed(title, result):
    return fields(f"{title}: ", json.loads(result.stdout))


def answers(host, routes):
    for route, body in routes.items():
        status, text = host.ask(route, body)
        title = f"{'GET' if body is None else 'POST'} {route} {status} "
        is_ours = text.startswith(("{", "[")) and not route.startswith("/v2/models/")
        yield from fields(title, json.loads(text) if is_ours else None)


def usage(title, command):
    yield title
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for position, one in enumerate(arguments, 1):
        yield f"{title} argument {position}{' and more' * (one.nargs < 0)}"
    for one in command.params:
        flags = () if one in arguments else one.opts
        yield from (f"{title} {flag}{' VALUE' * (not one.is_flag)}" for flag in flags)
    for name, inner in getattr(command, "commands", {}).items():
        yield from usage(f"{title} {name}", inner)


def test_commands_and_flags(triton_env, tmp_path):
    programs = [path.name for path in (triton_env / "bin").iterdir()]
    for name in set(programs) - {"tritonserver"}:
        assert "Usage: " in run(triton_env / "bin" / name, "--help", cwd=tmp_path).stdout
    said = run(sys.executable, "-m", "triton_runtime", "--help", cwd=tmp_path).stdout
    assert "Usage: triton-runtime" in said
    scripts = [f"scripts/{path.name}" for path in (CHECKOUT / "scripts").iterdir()]
    assert_kept("commands", [*programs, *scripts, *usage("triton-runtime", main)])


def test_variables_and_their_defaults():
    declared = (one for group in settings.GROUPS for one in settings.declarations(group).values())
    assert_kept("variables", (f"{one.variable}={one.default or ''}" for one in declared))


def test_nix_attributes(repository_copy):
    names = "set: builtins.attrNames set"
    places = ("packages.x86_64-linux", "legacyPackages.x86_64-linux.offline", "lib", "lib.offline")
    flake = f"(import {repository_copy}/flake.nix).outputs {{ }}"
    sets = {"default.nix": f"import {repository_copy} {{ }}", "flake": flake}
    sets |= {f"flake.{place}": f"({flake}).{place}" for place in places}
    for name in ("mkBackend", "mkEnv", "mkModel"):
        sets[name] = f"builtins.functionArgs (import {repository_copy} {{ }}).{name}"
    lists = " ".join(f'"{title}" = ({names}) ({value});' for title, value in sets.items())
    found = json.loads(nix("nix", "eval", "--json", "--impure", "--expr", f"{{ {lists} }}").stdout)
    entries = [f".flox/pkgs/{path.name}" for path in (repository_copy / ".flox/pkgs").iterdir()]
    attributes = (f"{title} {name}" for title, own in found.items() for name in own)
    assert_kept("nix", [*entries, *attributes])


def test_the_fields_of_the_store_check_and_bundles(tmp_path, scratch):
    user, offered = User(tmp_path, PATH=os.environ["PATH"]), []

    def note(*command, status=0):
        words = (word for word in map(str, command) if re.fullmatch("[a-z]{2,}", word))
        offered.extend(printed(" ".join(words), user.run(*command, "--json", status=status)))

    for factor in (2, 3):
        note("models", "add", "m", write_tree(tmp_path / "source", model(factor)))
    for command in (["list"], ["rollback", "m"], ["gc"]):
        note("models", *command)
    env_file = Path(user.resolve().stdout.strip()).read_text()
    offered += [f"env file: {name}" for name in re.findall(r"export (\w+)=", env_file)]
    offered += fields("provenance: ", user.provenance())

    (secret, public), file = make_keys(tmp_path), tmp_path / "a.bundle"
    package = add_to_store(tmp_path / "small-1.0", {"bin/triton-serve": ""})
    user.run("bundle", "create", file, package, "--key", secret, "--model", "m")
    note("bundle", "verify", file, "--trust", public)
    note("bundle", "install", file, "--trust", public, "--store", scratch)

    write_tree(user.repository, {"m/1/extra": "", "broken/config.pbtxt": "?"})
    note("models", "verify", status=1)
    note("check", user.repository, status=1)
    assert_kept("store-fields", offered)


@pytest.fixture
def host(triton_env, scratch):
    with Director(triton_env, scratch) as found:
        yield found


def test_the_routes_and_fields_of_a_server(host):
    host.add(*MODELS)
    host.front()
    offered = [*printed("status", host.run("triton-runtime", "status", "--json"))]
    offered += printed("bench", host.run("triton-test", "bench", "-m", "m", "-n", "2", "--json"))
    offered += printed("infer", host.run("triton-infer", "-m", "m", "[[1]]"))
    host.port = host.openai_port
    offered += answers(host, OPENAI_ROUTES)
    driver(host, CARD)
    for status, variables in ((0, {"TRITON_DRY_RUN": 1}), (0, {}), (1, {"TRITON_HOST": "a b"})):
        result = host.run("triton-preflight", status=status, TRITON_PREFLIGHT_JSON=1, **variables)
        offered += printed(f"preflight {status}", result)
    assert_kept("server-routes", offered)


def test_the_routes_and_fields_of_a_director(host):
    (driver(host, CARD) / "libcuda.so.1").unlink()  # Triton would try to use it.
    host.describe({"a": [0]}, {"p": {"a": ["m", "llm", "pooling"]}}, *MODELS).up()
    offered = [*printed("load", host.command("load", "p", "--skip-memory-check", "--json"))]
    offered += printed("status", host.command("status", "--json"))
    offered += fields("GET /director/events ", next(host.client.events("/director/events", None)))
    offered += answers(host, DIRECTOR_ROUTES)
    offered += printed("unload", host.command("unload", "p", "--json"))
    assert_kept("director-routes", offered)
