import pytest

from support.hosts import Host


@pytest.fixture
def host(triton_env, scratch):
    with Host(triton_env, scratch) as found:
        yield found
