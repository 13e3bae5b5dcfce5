import pytest

from support.running import Runner


@pytest.fixture
def runner(triton_env, scratch):
    with Runner(triton_env, scratch) as found:
        yield found
