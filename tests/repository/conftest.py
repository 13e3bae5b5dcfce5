import pytest

from support.checking import Oracle


@pytest.fixture(scope="module")
def oracle(triton_env, tmp_path_factory):
    server = Oracle(triton_env, tmp_path_factory.mktemp("oracle"))
    yield server
    server.stop()
