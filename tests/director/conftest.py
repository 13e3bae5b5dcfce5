import pytest

from support.directors import Director


@pytest.fixture
def director(triton_env, scratch):
    with Director(triton_env, scratch) as found:
        yield found
