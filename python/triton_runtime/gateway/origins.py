"""Telling our own page's requests from those that another site makes a visitor's browser send."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from triton_runtime.gateway.failures import ApiError

HAS_KEY = "triton_runtime.has_key"
"""In the scope of a request whose key was right. Another site's page does not know one."""


def _is_beyond_dns(host: str) -> bool:
    """The owner of any other name can point it at us, and is then our origin to a browser."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ip_address(name))
    return False


def require_own_site(scope: Scope) -> None:
    """Before anything is loaded or unloaded. It lets through any client that is no browser."""
    headers = Headers(scope=scope)
    site, origin, host = (headers.get(name, "") for name in ("sec-fetch-site", "origin", "host"))
    # Over plain HTTP an image's request has neither header. Every browser claims to be like Gecko.
    if scope.get(HAS_KEY) or not (site or origin or "Gecko" in headers.get("user-agent", "")):
        return
    if not (site in ("same-origin", "none") if site else origin.partition("://")[2] == host):
        raise ApiError(403, "Another site's page may not load or unload a model without a key.")
    if not _is_beyond_dns(host):
        fix = "Use its IP address or localhost, or give the server a key."
        raise ApiError(403, f"A browser may not load or unload through this host name. {fix}")
