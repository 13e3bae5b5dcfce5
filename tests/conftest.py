import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support import QUIET, run
from support.commands import User
from support.nix import build, copy_checkout, last_path
from support.remotes import FakeHub, listening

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
def user(tmp_path):
    return User(tmp_path / "user")


@pytest.fixture
def hub(user):
    fake = FakeHub()
    with listening(fake.answer) as fake.server, listening(fake.answer_for_file) as fake.file_server:
        user.variables["HF_ENDPOINT"] = fake.server.url
        yield fake
