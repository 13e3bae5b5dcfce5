"""Assembly as the real Triton sees it."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from support import (
    echo,
    python_code,
    python_model,
    run,
    user_environment,
    vector_config,
    wait_for,
    write_tree,
)
from support.servers import serving
from triton_build import merge

pytestmark = pytest.mark.slow


def flox_environment(root, **variables):
    places = {"FLOX_ENV_CACHE": root / "cache", "FLOX_ENV_PROJECT": root / "project"}
    return user_environment(root, FLOX_ENV=root / "env", **places, **variables)


def age(directory):
    """As in the store, where a rollback's files are no newer than the ones they replace."""
    for path in (directory, *directory.rglob("*")):
        os.utime(path, (1, 1))
    return directory


def test_a_polling_server_follows_every_change_with_no_failed_request(triton_env, tmp_path):
    for name, factor in (("old", 2), ("new", 3)):
        age(write_tree(tmp_path / name / "share/models", python_model("m", f"x * {factor}")))
    age(write_tree(tmp_path / "project/models", python_model("m", "x * 5")))
    environment = flox_environment(
        tmp_path, TRITON_MODEL_CONTROL_MODE="poll", TRITON_BACKEND_DIR=triton_env / "backends"
    )

    def activate(package):
        (tmp_path / "env").unlink(missing_ok=True)
        (tmp_path / "env").symlink_to(package)
        run(triton_env / "bin/triton-setup-models", env=environment)

    activate("old")
    done = Event()
    with (
        serving(triton_env, environment, "--repository-poll-secs=1") as client,
        ThreadPoolExecutor() as pool,
    ):

        def keep_asking():
            answers = set()
            while not done.wait(0.02):
                answers.add(echo(client, "m")[0])
            return answers

        asking = pool.submit(keep_asking)
        try:
            for package, factor in (("old", 2), ("new", 3), ("old", 2), ("uninstalled", 5)):
                activate(package)
                wait_for(lambda factor=factor: echo(client, "m")[0] == factor, 60)
            activate("uninstalled")
            write_tree(tmp_path / "project/models", {"m/2/model.py": python_code("x * 7")})
            wait_for(lambda: echo(client, "m")[0] == 7, 60)
        finally:
            done.set()
        assert asking.result() >= {2, 3, 5}
    assert all(path.is_symlink() for path in tmp_path.rglob("__pycache__"))  # Those of packages.


def test_a_project_backend_runs_on_a_python_backend_that_two_packages_supply(triton_env, tmp_path):
    addition = write_tree(tmp_path / "addition", {"backends/python/NOTICE": ""})
    merge.build(tmp_path / "env", [str(triton_env / "backends/python/../.."), str(addition)])
    assert (tmp_path / "env/backends/python/libtriton_python.so").is_symlink()
    project = {
        "backends/halve/model.py": python_code("x * FACTOR", "from utils.factor import FACTOR"),
        "backends/halve/utils/factor.py": "FACTOR = 0.5",
        "models/m/config.pbtxt.template": 'name: "@MODEL_NAME@"\n' + vector_config("halve"),
        "models/m/1": None,
    }
    write_tree(tmp_path / "project", project)
    environment = flox_environment(tmp_path, TRITON_HOST="127.0.0.1")
    run(triton_env / "bin/triton-setup-models", env=environment)
    with serving(triton_env, environment) as client:
        assert echo(client, "m") == [0.5, 1.0]


def test_racing_activations_agree(triton_env, tmp_path):
    names = [f"m{number}" for number in range(60)]
    write_tree(tmp_path / "env/share/models", {f"{name}/1/model.py": name for name in names})
    environment = flox_environment(tmp_path, TRITON_VERBOSITY=0)
    for _ in range(3):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        command = [triton_env / "bin/triton-setup-models"]
        racers = [subprocess.Popen(command, env=environment) for _ in range(6)]
        assert [racer.wait() for racer in racers] == [0] * 6
        models = list((tmp_path / "cache/models").iterdir())
        assert sorted((model / "1/model.py").read_text() for model in models) == sorted(names)
        assert len(list(tmp_path.glob("cache/.assembled/v1/models/generations/*/*.json"))) == len(
            names
        )
