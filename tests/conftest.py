import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support import CHECKOUT, QUIET, run, write_tree
from support.commands import User
from support.nix import build, copy_checkout, last_path
from support.remotes import FakeHub, listening
from triton_dev import environments
from triton_runtime.base.files import locked

os.environ.update(QUIET)
# Under nohup, the programs that we test would ignore a hangup too. They don't inherit a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def triton_env(tmp_path_factory):
    return last_path(build("triton-env", link=tmp_path_factory.mktemp("env") / "result"))


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes something for the whole run, however many workers ask for it. Gives its path."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make_once(name, make):
        with locked(shared / f"{name}.lock"):
            if not (link := shared / f"{name}.made").exists():
                link.symlink_to(make(shared / name))
        return link.readlink()

    return make_once


@pytest.fixture(scope="session")
def frameworks(once):
    """A pip install with every extra, and with numpy 2."""
    return once("frameworks", lambda _: environments.with_frameworks())


@pytest.fixture(scope="session")
def all_backends(once):
    """The same from Nix."""
    names = "triton-server triton-python-backend triton-onnxruntime-backend"
    names += " triton-torch-backend triton-forest-backend"
    text = f"with import {CHECKOUT} {{ }}; {{ all = mkEnv {{ paths = [ {names} ]; }}; }}"

    def make(root):
        file = write_tree(root, {"all.nix": text}) / "all.nix"
        return last_path(build("--file", file, "all", link=root / "result"))

    return once("all-backends", make)


@pytest.fixture(scope="session")
def torch_env(once):
    return once("torch-env", lambda link: last_path(build("triton-env-torch", link=link)))


@pytest.fixture(scope="session")
def made(once, frameworks):
    """The repository that one of support.makers writes."""

    def run_maker(name, *arguments):
        def make(root):
            command = (frameworks / "bin/python", "-B", "-m", f"support.makers.{name}", root)
            run(*command, *arguments, cwd=CHECKOUT / "tests")
            return root

        return once(name, make)

    return run_maker


@pytest.fixture(scope="session")
def packed(once, frameworks):
    """A conda-pack archive with numpy and this Python."""

    def pack(python):
        def make(root):
            prefix, archive = environments.conda_prefix(f"python-{python}"), f"{root}.tar.gz"
            options = ("--quiet", "--ignore-missing-files", "--compress-level=1")
            run(frameworks / "bin/conda-pack", *options, "-p", prefix, "-o", archive)
            return archive

        return once(f"packed-{python}", make)

    return pack


@pytest.fixture(scope="session")
def repository_copy(tmp_path_factory):
    """The project as a git repository, which no test changes."""
    return copy_checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture
def scratch():
    """For large or read-only trees, such as stores. Any user can enter it."""
    path = Path(tempfile.mkdtemp(prefix="triton-test-"))
    path.chmod(0o755)
    yield path
    run("chmod", "-R", "u+w", path)
    shutil.rmtree(path)


@pytest.fixture
def fast():
    """A directory in memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="triton-test-") as name:
        yield Path(name)


@pytest.fixture
def user(tmp_path):
    return User(tmp_path / "user")


@pytest.fixture
def hub(user):
    fake = FakeHub()
    with listening(fake.answer) as fake.server, listening(fake.answer_for_file) as fake.file_server:
        user.variables["HF_ENDPOINT"] = fake.server.url
        yield fake
