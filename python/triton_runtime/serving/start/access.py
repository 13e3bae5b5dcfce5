"""Closing the APIs that let a stranger run code or read memory, when strangers can connect."""

import logging
from collections.abc import Iterator
from pathlib import Path

from triton_runtime.base.redaction import HIDDEN
from triton_runtime.host import admin_key
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.repository.target import Version
from triton_runtime.settings import Access

log = logging.getLogger(__name__)

CLOSED_APIS = ("shared-memory", "model-repository", "logging", "trace")
# From NVIDIA's security bulletins: releases 26.06 and 26.03.
ALL_KNOWN_FIXES: Version = (2, 70)
CLOUD_ENDPOINT_FIXES: Version = (2, 67)


def _key(settings: Access, store: Path, is_dry_run: bool) -> str:
    if settings.key:
        return settings.key
    file = admin_key.key_file(settings, store)
    log.info("the administration APIs need the header %s, from %s", admin_key.HEADER, file)
    return HIDDEN if is_dry_run and not file.exists() else admin_key.read_or_create(file)


def access_flags(
    invocation: Invocation, settings: Access, version: Version, store: Path, is_dry_run: bool
) -> Iterator[str]:
    serving = [found for found in invocation.endpoints if found.protocol in RESTRICTION_FLAGS]
    is_exposed = not all(endpoint.address.is_loopback for endpoint in serving)
    if is_exposed and version < ALL_KNOWN_FIXES:
        log.warning(
            "Triton %d.%d has known vulnerabilities, and other hosts can reach it. To pin %d.%d or "
            "later, run triton-runtime pin server; docs/servers.md says how.",
            *version,
            *ALL_KNOWN_FIXES,
        )
    if not (settings.restrict and (is_exposed or settings.key or settings.key_file)):
        return
    key = _key(settings, store, is_dry_run)
    for protocol in (endpoint.protocol for endpoint in serving):
        # Triton refuses two keys for one API, so the user's own flag wins.
        if apis := [api for api in CLOSED_APIS if api not in invocation.restrictions(protocol)]:
            yield f"{RESTRICTION_FLAGS[protocol]}={','.join(apis)}:{admin_key.HEADER}={key}"
    if version < CLOUD_ENDPOINT_FIXES:
        yield from ("--allow-sagemaker=false", "--allow-vertex-ai=false")
