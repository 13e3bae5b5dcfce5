"""The gateway's files of API keys and for TLS."""

import re
import ssl
from pathlib import Path
from typing import NamedTuple

from triton_runtime.base.errors import Error, Problems
from triton_runtime.base.text import read_text
from triton_runtime.settings import Listening
from triton_runtime.settings.kinds import KEY


def read_keys(file: Path) -> list[str]:
    """One on each line. No message shows a line, since it may be most of a key."""
    try:
        lines = read_text(file).splitlines()
    except OSError as error:
        raise Error(f"the key file {file} cannot be read: {error.strerror}.") from None
    keys = []
    for number, line in enumerate(lines, 1):
        if text := re.sub(r"(^|\s)#.*", "", line).strip():
            try:
                keys.append(KEY.parse(text))
            except ValueError:
                raise Error(f"{file}:{number} is not a key. Write {KEY.allowed}.") from None
    return keys


def own_key(listening: Listening) -> str | None:
    """For our own clients to send."""
    file = None if listening.openai_key else listening.openai_key_file
    return next(iter(read_keys(file)), None) if file else listening.openai_key


def _pem(file: Path, label: str) -> None:
    """OpenSSL's own errors name neither the file nor what it lacks."""
    try:
        is_there = re.search(rf"BEGIN [A-Z ]*{label}".encode(), file.read_bytes())
    except OSError as error:
        raise Error(f"the TLS file {file} cannot be read: {error.strerror}.") from None
    if not is_there:
        raise Error(f"{file} holds no {label.lower()} in PEM form. Give one that does.")


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    def refuse_passphrase() -> str:
        raise Error(f"{key} has a passphrase. Remove it with openssl pkey.")

    _pem(certificate, "CERTIFICATE")
    _pem(key, "PRIVATE KEY")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        cause = str(getattr(error, "reason", None) or "one is damaged").lower().replace("_", " ")
        raise Error(f"{certificate} and {key} are no pair: {cause}. Issue them again.") from None
    return context


class Identity(NamedTuple):
    """A certificate and its key, as a context for HTTP and as PEM for gRPC."""

    context: ssl.SSLContext
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, certificate: Path, key: Path) -> "Identity":
        return cls(server_context(certificate, key), certificate.read_bytes(), key.read_bytes())


def client_context(certificate: Path) -> ssl.SSLContext:
    """It trusts that certificate alone, under whatever name the server is reached."""
    _pem(certificate, "CERTIFICATE")
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def require_usable(listening: Listening) -> None:
    """Before anything is fetched or started."""
    problems = Problems()
    with problems.gather():
        if (file := listening.openai_key_file) and not (read_keys(file) or listening.openai_key):
            raise Error(f"{file} holds no key. Write one, such as openssl rand -hex 24 gives.")
    with problems.gather():
        if listening.certificate and listening.certificate_key:
            server_context(listening.certificate, listening.certificate_key)
        elif listening.certificate or listening.certificate_key:
            raise Error("TLS needs both TRITON_TLS_CERT_FILE and TRITON_TLS_KEY_FILE. Set both.")
    problems.raise_any()
