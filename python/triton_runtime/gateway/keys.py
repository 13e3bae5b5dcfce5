"""Who may ask what: anyone, those with an API key, and those with the admin key."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from starlette.types import Scope

from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.reread import Reread
from triton_runtime.host import admin_key
from triton_runtime.host.credentials import read_keys
from triton_runtime.settings import Access

ANYONE, USERS, OPERATORS = "anyone", "users", "operators"
HAS_KEY = "triton_runtime.has_key"
"""In the scope of a request whose key was right. Another site's page does not know one."""


def _digests(keys: Iterable[str]) -> set[bytes]:
    """The time that it takes to look one up then says nothing of any key."""
    return {hashlib.sha256(key.encode()).digest() for key in keys}


class Keys:
    def __init__(
        self,
        given: str | None,
        file: Path | None = None,
        read: Callable[[Path], Iterable[str]] = read_keys,
    ) -> None:
        self._given = _digests([given] if given else [])
        self.file = Reread(lambda path: _digests(read(path)), file) if file else None

    @classmethod
    def of_operators(cls, access: Access, store: Path, is_needed: bool) -> "Keys":
        """If one is needed and none is given, `store` gets a random one."""
        if access.key or not (is_needed or access.key_file):
            return cls(access.key)
        admin_key.read_or_create(file := admin_key.key_file(access, store))
        return cls(None, file, lambda path: [admin_key.read(path)])

    def __bool__(self) -> bool:
        """A file that has been emptied lets nobody in."""
        return bool(self._given or self.file)

    def has(self, offered: bytes) -> bool:
        digest = hashlib.sha256(offered.strip()).digest()
        return digest in self._given or bool(self.file and digest in self.file.value)


class KeyMadeOnFirstUse(Keys):
    """An admin key in a file, which a server that nobody administers then never has to write."""

    def __init__(self, file: Path) -> None:
        super().__init__(None)
        self._path = file

    def __bool__(self) -> bool:
        return True

    def has(self, offered: bytes) -> bool:
        try:
            return Keys(admin_key.read_or_create(self._path)).has(offered)
        except OSError as error:
            fix = "Start the server with TRITON_ADMIN_KEY."
            raise ApiError(
                403, f"The admin key's file cannot be made: {error.strerror}. {fix}"
            ) from None


def _bearer(scope: Scope) -> bytes:
    scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return bytes(token) if scheme.lower() == b"bearer" else b""


@dataclass(frozen=True)
class Gate:
    users: Keys
    operators: Keys

    def has_admin_key(self, scope: Scope) -> bool:
        own_header = dict(scope["headers"]).get(admin_key.HEADER.encode(), b"")
        return self.operators.has(own_header) or self.operators.has(_bearer(scope))

    def is_user(self, scope: Scope) -> bool:
        """Return whether the request has an API key, or needs none."""
        return not self.users or self.users.has(_bearer(scope))

    def admit(self, scope: Scope, audience: str) -> None:
        is_for_operators = audience == OPERATORS and self.operators
        if audience == ANYONE or not (is_for_operators or self.users):
            return
        if is_for_operators:
            if not self.has_admin_key(scope):
                advice = "Set TRITON_ADMIN_KEY to the key."
                raise ApiError(403, f"This needs the header {admin_key.HEADER}. {advice}")
        elif not self.is_user(scope):
            message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
            raise ApiError(401, message, code="invalid_api_key")
        scope[HAS_KEY] = True
