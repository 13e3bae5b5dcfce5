"""The releases that a host has: listing them, going back to one, and removing the old."""

import logging
from collections.abc import Collection

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json, table
from triton_runtime.shipping.nix.paths import hash_part
from triton_runtime.shipping.site.install import Site

log = logging.getLogger(__name__)

UNRECORDED: Json = {"created": None, "bundle": None, "signer": None, "models": []}


def _require_installed(site: Site) -> int:
    if not (site.profile.current and (number := site.profile.current_number)):
        raise Error(f"{site.profile.link} has no release. Install a bundle, or give --profile.")
    return number


def listing(site: Site, running: Collection[str]) -> Json:
    number, receipts = _require_installed(site), site.profile.receipts()
    releases = [
        {"generation": own, "release": release, "current": own == number}
        | {"running": release in running}
        | receipts.releases.get(release, UNRECORDED)
        for own, release in site.profile.generations().items()
    ]
    return {"profile": str(site.profile.link), "key": receipts.key, "releases": releases}


def as_text(fields: Json) -> str:
    rows = [
        (
            str(one["generation"]),
            hash_part(one["release"])[:12],
            one["created"] or "-",
            one["bundle"] or "-",
            ", ".join(state for state in ("current", "running") if one[state]) or "-",
            " ".join(one["models"]) or "-",
        )
        for one in fields["releases"]
    ]
    heading = ("GENERATION", "RELEASE", "CREATED", "BUNDLE", "STATE", "MODELS")
    return f"{table([heading, *rows])}\n\nTrusted key: {fields['key'] or 'none is recorded'}"


def roll_back(site: Site, number: int | None) -> int:
    """To that generation, or else to the release before. Returns the generation."""
    _require_installed(site)
    with site.changing():
        if (chosen := number or next(iter(site.profile.earlier()), None)) is None:
            raise Error("no earlier release is installed. Install its bundle with --allow-older.")
        if chosen not in site.profile.generations():
            raise Error(f"there is no generation {chosen}. See triton-runtime bundle list.")
        site.profile.switch(chosen)
    log.info("Restart the server to use it.")
    return chosen


def prune(site: Site, keep: int, running: Collection[str]) -> Json:
    """It removes only paths that a pruned release had, and that nothing else keeps."""
    _require_installed(site)
    store, profile = site.store, site.profile
    with site.changing():
        generations, receipts = profile.generations(), profile.receipts()
        kept = {profile.current_number, *profile.earlier()[:keep]}
        kept |= {number for number, release in generations.items() if release in running}
        profile.drop(dropped := sorted(generations.keys() - kept))
        staying = set(profile.generations().values())
        going = {*generations.values(), *receipts.releases} - staying
        candidates = store.closure(store.registered(going)) if going else {}
        others = store.referrers(candidates) - candidates.keys() if candidates else set()
        for path in store.closure({*staying, *others, *(store.roots() & candidates.keys())}):
            candidates.pop(path, None)
        if candidates:
            store.delete(candidates)
        if going & receipts.releases.keys():
            receipts.releases = {r: one for r, one in receipts.releases.items() if r not in going}
            profile.record(receipts)
    freed = sum(info.size for info in candidates.values())
    return {"generations": dropped, "paths": sorted(candidates), "freed_bytes": freed}
