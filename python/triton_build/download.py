"""Download a pinned file, whose hash Nix or the caller checks. As a job, one from the Hub."""

import os
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPException
from pathlib import Path

from triton_build import BuildError
from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import Transient, busy, may_pass, retrying

ATTEMPTS, PAUSE_SECONDS = 3, 2
TIMEOUT_SECONDS = 300

Advance = Callable[[int, int | None], object]
"""Takes the bytes that have come, and all that will."""


def request_for(url: str, token: str | None = None) -> urllib.request.Request:
    request = urllib.request.Request(url, headers={"User-Agent": "triton-runtime"})
    if token:  # The Hub redirects to a file server, which must not get it.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    return request


def hub_request(pin: Mapping[str, str]) -> urllib.request.Request:
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    path = urllib.parse.quote(f"{pin['repo']}/resolve/{pin['revision']}/{pin['path']}")
    return request_for(f"{endpoint}/{path}", os.environ.get("HF_TOKEN"))


def save(
    request: urllib.request.Request,
    target: Path,
    report: Advance = lambda *_: None,
    certificates: str | None = None,
) -> None:
    context = ssl.create_default_context(cafile=certificates)

    def attempt() -> None:
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS, context=context) as reply:
                total = reply.length
                with target.open("wb") as file:
                    while block := reply.read(2**18):
                        file.write(block)
                        report(file.tell(), total)
                if reply.length:
                    raise Transient("the reply was cut short.")
        except urllib.error.HTTPError as error:
            headers = {name.lower(): value for name, value in error.headers.items()}
            refusal = busy(str(error), headers) if may_pass(error.code) else Error(f"{error}.")
            raise refusal from error
        except (urllib.error.URLError, HTTPException, ConnectionError, TimeoutError) as error:
            raise Transient(f"{error}.") from error

    retrying(attempt, ATTEMPTS, PAUSE_SECONDS)


def build(out: Path, pin: dict[str, str], certificates: str) -> None:
    try:
        save(hub_request(pin), out, certificates=certificates)
    except Error as error:
        raise BuildError(
            f"cannot download {pin['path']} of {pin['repo']}: {error} For a gated or private "
            "model, set HF_TOKEN in the environment of Nix's daemon."
        ) from None
