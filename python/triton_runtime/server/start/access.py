"""Closing the APIs that let a stranger run code or read memory, when strangers can connect."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from triton_runtime.base.manual import page
from triton_runtime.base.redaction import HIDDEN
from triton_runtime.deployment.variables import serving_ports
from triton_runtime.host import admin_key
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import Endpoint, any_exposed
from triton_runtime.repository.target import Version
from triton_runtime.settings import Access

log = logging.getLogger(__name__)

CLOSED_APIS = ("shared-memory", "model-repository", "logging", "trace")
# From NVIDIA's security bulletins: releases 26.07 and 26.03.
ALL_KNOWN_FIXES: Version = (2, 71)
CLOUD_ENDPOINT_FIXES: Version = (2, 67)


def closing_key(settings: Access, store: Path, is_dry_run: bool) -> str:
    if settings.key:
        return settings.key
    file = admin_key.key_file(settings, store)
    log.info("the administration APIs need the header %s, from %s", admin_key.HEADER, file)
    return HIDDEN if is_dry_run and not file.exists() else admin_key.read_or_create(file)


def warn_of_vulnerabilities(ports: Sequence[Endpoint], version: Version) -> None:
    """Warn if other hosts can reach these ports, which have Triton's own protocols."""
    if any_exposed(ports) and version < ALL_KNOWN_FIXES:
        log.warning(
            "Triton %d.%d has known vulnerabilities, and other hosts can reach it. To pin %d.%d or "
            "later, run triton-runtime pin server, as %s says.",
            *version,
            *ALL_KNOWN_FIXES,
            page("servers"),
        )


def access_flags(invocation: Invocation, key: str | None, version: Version) -> Iterator[str]:
    """`key` is None where the gateway asks for it."""
    for protocol in (endpoint.protocol for endpoint in serving_ports(invocation) if key):
        # Triton refuses two keys for one API, so the user's own flag wins.
        if apis := [api for api in CLOSED_APIS if api not in invocation.restrictions(protocol)]:
            yield f"{RESTRICTION_FLAGS[protocol]}={','.join(apis)}:{admin_key.HEADER}={key}"
    if version < CLOUD_ENDPOINT_FIXES:
        yield from ("--allow-sagemaker=false", "--allow-vertex-ai=false")
