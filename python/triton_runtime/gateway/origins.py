"""Telling our own page's requests from those that another site makes a visitor's browser send."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.keys import HAS_KEY, Gate
from triton_runtime.settings import Gateway

ANY = "*"
SOURCE_HEADERS = (b"sec-fetch-site", b"origin", b"host")
IS_ALLOWED_ORIGIN, IS_OWN_HOST = "triton_runtime.is_allowed_origin", "triton_runtime.is_own_host"
"""Keys of a request's scope."""


def _headers(scope: Scope, *names: bytes) -> list[str]:
    """Return the values of these headers in lower case, with "" for one that is absent."""
    found = dict(scope["headers"])
    return [found.get(name, b"").decode("latin-1").lower() for name in names]


@lru_cache(maxsize=64)
def _host_name(host: str) -> str:
    with suppress(ValueError):
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    return ""


@lru_cache(maxsize=64)
def _is_beyond_dns(name: str) -> bool:
    """Return whether nobody can point this name at us, and so become our origin to a browser."""
    with suppress(ValueError):
        return name == "localhost" or name.endswith(".localhost") or bool(ip_address(name))
    return False


@dataclass(frozen=True)
class SitePolicy:
    """Which web pages may use a gateway that has no API key."""

    settings: Gateway
    gate: Gate
    own_name: str
    """TRITON_HOST, which may be a name."""
    is_exposed: bool
    """Beyond loopback, any name may lead here, and a proxy may have changed `Host`."""

    def _is_allowed_name(self, name: str) -> bool:
        allowed = self.settings.allowed_hosts or ()
        return name in allowed or ANY in allowed or name == self.own_name.lower()

    def _is_foreign(self, origin: str, host: str, site: str) -> bool:
        if self.is_exposed:
            return site == "cross-site"
        authority = origin.partition("://")[2]
        # A proxy on this host may pass on a request to an allowed name with a `Host` of its own.
        is_proxied = _host_name(authority) in (self.settings.allowed_hosts or ())
        return authority != host and not is_proxied

    def _is_allowed_origin(self, origin: str) -> bool:
        allowed = self.settings.allowed_origins or ()
        return bool(origin) and (origin in allowed or ANY in allowed)

    def gives_cors(self, scope: Scope) -> bool:
        """Return whether the request is from an origin that a setting allows."""
        if not self.settings.allowed_origins:
            return False
        (origin,) = _headers(scope, b"origin")
        return self._is_allowed_origin(origin)

    def admit(self, scope: Scope) -> None:
        """Raise 403 for another site's request, and note in the scope where it is from."""
        site, origin, host = _headers(scope, *SOURCE_HEADERS)
        host = host or "localhost"
        name = _host_name(host)
        scope[IS_OWN_HOST] = _is_beyond_dns(name) or self._is_allowed_name(name)
        scope[IS_ALLOWED_ORIGIN] = self._is_allowed_origin(origin)
        if self.gate.users:  # Another site's page knows no key.
            return
        checks_name = self.settings.allowed_hosts or not self.is_exposed
        if checks_name and not scope[IS_OWN_HOST]:
            cause = f"This server has no API key, and does not answer to the name {name[:200]!r}."
            refusal = f"{cause} Use localhost, or add the name to TRITON_ALLOWED_HOSTS."
        elif origin and not scope[IS_ALLOWED_ORIGIN] and self._is_foreign(origin, host, site):
            cause = f"This server has no API key, and does not answer pages of {origin[:200]!r}."
            refusal = f"{cause} To allow them, add that to TRITON_ALLOWED_ORIGINS."
        else:
            return
        if not self.gate.has_admin_key(scope):
            raise ApiError(403, refusal)


def require_own_site(scope: Scope) -> None:
    """Refuse another site's load or unload, which even an image's URL could ask for."""
    site, origin, host, agent = _headers(scope, *SOURCE_HEADERS, b"user-agent")
    # Over plain HTTP an image's request has neither header. Every browser claims to be like Gecko.
    is_browser = site or origin or "gecko" in agent
    if not is_browser or scope.get(HAS_KEY) or scope[IS_ALLOWED_ORIGIN]:
        return
    if not (site in ("same-origin", "none") if site else origin.partition("://")[2] == host):
        raise ApiError(403, "Another site's page may not load or unload a model without a key.")
    if not scope[IS_OWN_HOST]:
        fix = "Use its IP address, add it to TRITON_ALLOWED_HOSTS, or give the server a key."
        raise ApiError(403, f"A browser may not load or unload through this host name. {fix}")
