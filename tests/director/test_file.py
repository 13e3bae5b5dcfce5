"""The TOML file, the ledger's format, and what `init` and `units` write."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import SAMPLES, python_model, run, snapshot, write_tree
from support.gpus import driver
from triton_runtime.base.errors import Error
from triton_runtime.deployment import InstanceSpec, on_loopback, on_sockets
from triton_runtime.deployment.file import read_file
from triton_runtime.deployment.last_good import DeploymentFile
from triton_runtime.host import socket_directory
from triton_runtime.server.ledger import Holder, Ledger

SAMPLE = (SAMPLES / "director-1.toml").read_text()


def read(root, content):
    return read_file(write_tree(root, {"models": None, "director.toml": content}) / "director.toml")


def with_sockets(root, name, gpus):
    directory = root / "state/sockets" / name
    return InstanceSpec(name, on_sockets(socket_directory.address_of(directory)), gpus, directory)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_however_it_was_saved(tmp_path, encoding):
    config = read(tmp_path, SAMPLE.replace("\n", "\r\n").encode(encoding))
    assert list(config.instances.values()) == [
        with_sockets(tmp_path, "gpu0", (0,)),
        InstanceSpec("gpu1", on_loopback(8100), (1,)),
        with_sockets(tmp_path, "wide-01", (0, 1)),
    ]
    assert config.profiles == {"vision": {"gpu0": ["detector", "captioner"], "gpu1": ["detector"]}}
    assert (config.sources[0].path, config.listen.port) == (tmp_path / "models", 7990)
    assert (config.load_on_demand, config.idle_seconds) == (True, 90)


def test_a_last_good_copy_of_format_1_stands_in(tmp_path):
    write_tree(tmp_path, {"models": None, "state": None, "director.toml": "?"})
    shutil.copy(SAMPLES / "director-last-good-1.json", tmp_path / "state/last-good.json")
    file = DeploymentFile(tmp_path / "director.toml", tmp_path / "state", lambda read: read)
    config, fault = file.current()
    assert (list(config.instances), config.variables) == (["cpu"], {"TRITON_LOG_VERBOSE": "1"})
    assert "director.toml:1: " in str(fault)


def test_a_ledger_of_format_1_opens(tmp_path):
    config = read(tmp_path, SAMPLE)
    config.state.mkdir()
    shutil.copy(SAMPLES / "director-ledger-1.json", config.state / "loaded.json")
    ledger = Ledger.read(config)
    assert ledger.holders("gpu0", "detector") == [
        Holder("model", "detector"),
        Holder("profile", "vision"),
    ]
    assert (ledger.models("gpu0"), ledger.models("gpu1")) == (
        {"detector", "captioner"},
        {"reranker"},
    )


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("format = 1", "format = 2", 1, "format: it is 2. Use 1, or upgrade"),
        ('"models"', '"modles"', 2, "modles is not a directory. Create it"),
        ('"models"', "models", 2, "Put text in double quotes"),
        ('"models"', "\u201cmodels\u201d", 2, "curly quotes"),
        ('"models"', r'"data\models"', 2, "Use / in paths"),
        ('"127.0.0.1:7990"', "7990", 3, "listen: it is 7990. Use an IP address and a port"),
        ('"127.0.0.1:7990"', "127.0.0.1:7990", 3, "Put text in double quotes"),
        ("= true", "= True", 4, "Write true or false"),
        ("idle_seconds", "idle_second", 5, "Did you mean idle_seconds?"),
        (
            "gpus = [0]",
            "gpu = [0]",
            8,
            "instances.gpu0.gpu: this key is unknown here. Did you mean gpus?",
        ),
        ("gpus = [0]", "gpus = 0", 8, "instances.gpu0.gpus: it is 0. Use a list"),
        ("gpus = [0]", "gpus = [0", 8, "'gpus = [0' is not valid TOML"),
        ("gpus = [0]", 'gpus = ["0"]', 8, "whole UUIDs"),
        ("gpus = [0]", 'gpus = ["MIG-a", "MIG-b"]', 8, "one slice"),
        ("gpus = [0]", 'gpus = [0, "GPU-a"]', 8, "Name every GPU in one way"),
        ("gpus = [0]", "", 7, "instances.gpu0.gpus: it is missing"),
        ("[0, 1]", "[0, 0]", 15, "distinct GPU numbers"),
        ("8100", "7988", 12, "it takes ports 7988 to 7990, and listen has 7990"),
        ("8100", "7989", 12, "listen has 7990"),
        ("8100", '"8100"', 12, "with no quotes"),
        ("[instances.gpu1]", "[instances.gpu0]", 10, "Keep only one"),
        ("[instances.wide-01]", '[instances."a b"]', 14, "instances.a b: rename it"),
        (
            "gpu1 = [",
            "gpu11 = [",
            19,
            "profiles.vision.gpu11: there is no such instance. Did you mean gpu1?",
        ),
        ("gpu1 = [", "wide-01 = [", 19, "it shares a GPU with gpu0"),
        ('["detector", "captioner"]', '"detector"', 18, "Use a list of models"),
        ('"captioner"', '"a;b"', 18, "unsafe for Triton"),
        ("idle_seconds = 90", 'sources = "hf://a/b"', 5, "Use a list of sources"),
        ("port = 8100", 'flags = "--log-verbose=1"', 12, "Use a list of flags"),
        ("port = 8100", 'flags = ["--http-port=1"]', 12, "the director itself decides --http-port"),
        ("port = 8100", 'flags = ["--model-contr", "poll"]', 12, "decides --model-control-mode"),
        ("port = 8100", 'env = ["A=1"]', 12, "Use a table of variables"),
        ("port = 8100", 'env = { "A B" = "1" }', 12, "Use a table of variables"),
    ],
)
def test_a_fault_gets_its_line_key_and_fix(tmp_path, old, new, line, said):
    with pytest.raises(Error) as caught:
        read(tmp_path, SAMPLE.replace(old, new))
    lines = str(caught.value).splitlines()
    assert any(f"director.toml:{line}: " in one and said in one for one in lines), lines


@settings(max_examples=300)
@given(st.integers(0, len(SAMPLE)), st.integers(0, 20), st.text('[]{}=".,#\n0a\\', max_size=5))
def test_any_edit_is_read_or_refused_by_line(tmp_path_factory, start, length, text):
    root = tmp_path_factory.getbasetemp() / "edited"
    try:
        outcome = read(root, SAMPLE[:start] + text + SAMPLE[start + length :]).instances
    except Error as error:
        outcome = all(line.startswith(f"{root}/director.toml:") for line in str(error).splitlines())
    assert outcome


def test_a_file_with_faults_starts_nothing_and_names_them_all(director):
    director.describe({"a": [7]}, {"p": {"b": ["m"]}}, lisen=1)
    assert director.command("run", director.file, status=1).stderr.count("director.toml:") == 2
    assert not (director.root / "state").exists()
    director.describe({"a": [7]}, {})
    said = director.command("run", director.file, status=1, TRITON_SKIP_GPU_CHECK=0).stderr
    assert "director.toml:4: instances.a.gpus: this host has no working GPU 7" in said


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('flags = ["--log-verbos3=1"]', "Did you mean --log-verbose?"),
        ('flags = ["--log-verbose 1"]', "Write each as --name=value"),
        ('flags = ["log-verbose=1"]', "Triton has no flag"),
        ("env.CUDA_VISIBLE_DEVICES = 1", "env.CUDA_VISIBLE_DEVICES: the director decides"),
        ('env.TRITON_HANG_TIMEOUT = "soon"', "env: TRITON_HANG_TIMEOUT is 'soon'"),
    ],
)
def test_check_finds_what_would_stop_an_instance(director, line, said):
    director.describe({"a": []}, {}).edit("gpus = []", f"gpus = []\n{line}")
    found = director.command("check", director.file, status=1).stderr
    assert ("director.toml:5: instances.a." in found, said in found) == (True, True), found


def test_check_knows_the_sources_and_the_installed_models_and_fetches_nothing(director):
    sources = ["hf://org/ranker", "mine=./elsewhere/m"]
    profiles = {"p": {"a": ["minilm", "ranker", "mine", "rankr"]}}
    director.describe({"a": []}, profiles, sources=sources)
    assert "3: sources: " in director.command("check", director.file, status=1).stderr
    write_tree(director.root / "elsewhere", python_model("m", "x"))
    before, checked = snapshot(director.root), director.command("check", director.root)
    assert checked.stdout == f"{director.file} has no fault.\n"
    (warning,) = checked.stderr.splitlines()
    assert "has no model rankr. Did you mean ranker?" in warning
    assert snapshot(director.root) == before


def test_init_and_units_follow_the_gpus(director):
    driver(director, *(f'{{"GPU-{n}", "NVIDIA L4", 23034, 22000, 34, 0, 0, 0}}' for n in range(3)))
    root = director.root / 'a "$b" 100%'
    file = director.command("init", root).stdout.strip()
    assert {path.name for path in root.iterdir()} == {
        "config",
        "director.toml",
        "logs",
        "models",
        "systemd",
    }
    found = {one.name: one.gpus for one in read_file(root / "director.toml").instances.values()}
    assert found == {"gpu0": (0,), "gpu1": (1,), "gpu2": (2,), "wide-01": (0, 1)}
    assert "exists" in director.command("init", root, status=1).stderr

    units = director.command("units", file, "--user", "daemon").stdout.splitlines()
    names = [
        "triton-director.service",
        "triton@.service",
        "triton@wide-01.service",
        "triton.target",
    ]
    assert units == [f"{root}/systemd/{name}" for name in names]
    copies = shutil.copytree(root / "systemd", director.root / "units")
    paths = [copies / name for name in names]
    assert run("systemd-analyze", "verify", *paths).stderr == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", paths[0], paths[2])
    assert r'a \"$$b\" 100%%/director.toml" %i' in paths[1].read_text()
    for line in ("Wants=modprobe@nvidia_uvm.service", "ExecStartPre=-+nvidia-modprobe -u -c=0"):
        assert line in paths[1].read_text().splitlines()

    (root / "director.toml").write_text("[instances.cpu]\ngpus = []\n")
    director.command("units", file)
    assert sorted(path.name for path in (root / "systemd").iterdir()) == sorted(
        [*names[:2], names[3]]
    )
    (root / "systemd" / names[0]).write_text("mine")
    assert "Move it away" in director.command("units", file, status=1).stderr


def test_init_without_a_gpu_writes_a_cpu_instance(director):
    director.command("init", director.root / "new")
    assert read_file(director.root / "new/director.toml").instances == {
        "cpu": with_sockets(director.root / "new", "cpu", ())
    }


@pytest.mark.parametrize("name", ["plain", "long" * 20, "a b é"])
def test_instances_open_no_port_wherever_the_file_is(director, name):
    root = director.root / name
    director.command("init", root)
    director.describe({}, {})
    director.file = root / "director.toml"
    director.edit("127.0.0.1:7990", f"127.0.0.1:{director.port}")
    director.edit('repository = "models"', f'repository = "{director.repository}"')
    write_tree(director.repository, python_model("m", "x"))
    director.up().client.load("m", 60)
    assert director.answers("m") == [1, 2]
    sockets = (one for part in director.running.tree() for one in part.net_connections("inet"))
    assert {one.laddr.port for one in sockets if one.status == "LISTEN"} == {director.port}
    assert (root / "state/sockets/cpu").stat().st_mode & 0o777 == 0o700
    if (link := socket_directory.address_of(root / "state/sockets/cpu")).is_symlink():
        link.unlink()
        link.symlink_to(root)
        with pytest.raises(Error, match="should be this user's link"):
            socket_directory.prepare(root / "state/sockets/cpu")
        link.unlink()
