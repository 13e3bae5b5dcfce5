import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support import QUIET, run
from support.nix import build, copy_checkout, last_path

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
