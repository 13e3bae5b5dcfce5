"""Beyond loopback a proxy may change any header, so only the browser's own verdict counts."""

import pytest

from triton_runtime import settings
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.keys import Gate, Keys
from triton_runtime.gateway.origins import SitePolicy


def admit(names="", **headers):
    variables = {"TRITON_ALLOWED_ORIGINS": "https://app.example", "TRITON_ALLOWED_HOSTS": names}
    own = settings.load(settings.Gateway, variables)
    policy = SitePolicy(own, Gate(Keys(None), Keys(None)), "0.0.0.0", is_exposed=True)
    pairs = [(name.replace("_", "-").encode(), text.encode()) for name, text in headers.items()]
    policy.admit({"headers": pairs})


def test_a_deployment_beyond_loopback_works_behind_a_proxy():
    admit(host="triton.triton.svc:9000")
    admit(host="10.0.0.5:8000", origin="http://models.example")
    admit(host="10.0.0.5:8000", origin="https://models.example", sec_fetch_site="same-origin")
    admit(host="models.example", origin="https://app.example", sec_fetch_site="cross-site")
    with pytest.raises(ApiError, match="TRITON_ALLOWED_ORIGINS"):
        admit(host="models.example", origin="https://evil.example", sec_fetch_site="cross-site")


def test_there_a_list_of_names_is_enforced_only_if_it_is_given():
    admit(names="a.example, https://Models.example:8443/", host="models.example:8000")
    admit(names="models.example", host="10.0.0.5:8000")
    with pytest.raises(ApiError, match="TRITON_ALLOWED_HOSTS"):
        admit(names="models.example", host="evil.example:8000")
