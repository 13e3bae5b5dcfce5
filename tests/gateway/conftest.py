import pytest

from support.directors import Director


@pytest.fixture
def host(triton_env, scratch):
    with Director(triton_env, scratch) as found:
        yield found
