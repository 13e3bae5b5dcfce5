import pytest

from support.llms import LlmHost


@pytest.fixture
def host(triton_env, scratch):
    with LlmHost(triton_env, scratch) as found:
        yield found
